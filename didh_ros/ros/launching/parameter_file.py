"""Detection of parameter file sections that match no node, which ROS silently ignores."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from didh_ros.ros.launching.plan import ARGUMENTS, PlannedNode

_PARAMETERS = "ros__parameters"
# Other packages' nodes in the same file also use these names.
_COMMON_NAMES = {"use_sim_time", "autostart", "frame_id", "enabled", "model", "camera", "namespace"}


def find_unmatched_sections(nodes: Sequence[PlannedNode]) -> list[str]:
    """Return a warning for each didh_ros section in the `nodes`' files that matches none of them.

    Raises:
        ValueError: A file is not valid YAML.
    """
    names_by_path: defaultdict[Path, list[str]] = defaultdict(list)
    for node in nodes:
        if node.params_file:
            names_by_path[Path(node.params_file).resolve()] += node.names
    return [
        warning for path, names in names_by_path.items() for warning in _check_file(path, names)
    ]


def _check_file(path: Path, names: Sequence[str]) -> list[str]:
    try:
        sections = dict(_iter_sections(yaml.safe_load(path.read_bytes()), ""))
    except yaml.YAMLError as error:
        raise ValueError(f"params_file {path} is not valid YAML: {error}") from error
    setting_names = {setting.name for setting in ARGUMENTS} - _COMMON_NAMES
    return [
        f"the section {section} of {path} matches none of these nodes, so it is not used: "
        f"{', '.join(names)}"
        for section, values in sections.items()
        if re.search("(dehaze|polar|rig|arena)_node$", section) or setting_names & {*(values or ())}
        if not any(_is_section_for_node(section, name) for name in names)
    ]


def _iter_sections(tree: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, subtree in tree.items() if isinstance(tree, dict) else ():
        if key == _PARAMETERS:
            yield prefix, subtree
        else:
            yield from _iter_sections(subtree, f"{prefix}/{str(key).strip('/')}")


def _is_section_for_node(section: str, node: str) -> bool:
    pattern = re.escape(section).replace(r"/\*\*", r"(/\w+)*").replace(r"\*", r"\w+")
    return re.fullmatch(pattern, node) is not None
