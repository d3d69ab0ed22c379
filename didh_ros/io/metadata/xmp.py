"""Removal of XMP properties that refer to data outside the XMP packet."""

from __future__ import annotations

import re
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

# Gain maps, Google's container directory and motion photos, and JPEG's extended XMP.
_REFERRING_NAMESPACES = re.compile(
    r"ns\.adobe\.com/(hdr-gain-map|xmp/note)/|ns\.apple\.com/HDRGainMap/"
    r"|ns\.google\.com/photos/(1\.0/(container|camera)|dd/1\.0)/"
)


def remove_external_references(xmp: bytes) -> bytes:
    """Return `xmp` without the properties that describe data appended to the source file.

    A packet that has such properties and is not well-formed is removed entirely.
    """
    if not _REFERRING_NAMESPACES.search(xmp.decode("latin-1")):
        return xmp
    try:
        document = minidom.parseString(xmp.rstrip(b"\0"))
    except ExpatError:
        return b""
    for element in document.getElementsByTagName("*"):
        if element.parentNode and _is_reference(element):
            element.parentNode.removeChild(element)
        for attribute in list(filter(_is_reference, element.attributes.values())):
            element.removeAttributeNode(attribute)
    return "".join(node.toxml() for node in document.childNodes).encode()


def _is_reference(node: Any) -> bool:
    namespace = node.value if node.prefix == "xmlns" else node.namespaceURI
    return bool(_REFERRING_NAMESPACES.search(namespace or ""))
