"""Decoding of one camera's messages, with sensor detection from their pixels."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

from didh_ros.core.config import DehazeConfig
from didh_ros.errors import FrameError
from didh_ros.imaging.frames import Frame, get_white_level
from didh_ros.imaging.patterns import Pattern, detect_pattern
from didh_ros.imaging.sensors import get_default_mosaic_sensor
from didh_ros.io.messages import decoding

_DETECTION_INTERVAL_FRAMES = 15
_VOTE_COUNT = 9
_MIN_VOTES_FOR_WARNING = 3
_OVERRIDE_HINT = "To silence this warning, set check_mosaic to false (--no-check-mosaic)"
_NO_MOSAIC_WARNING = (
    "no polarization mosaic is detected: for an ordinary camera, use dehaze_node "
    f"(rgb_topic:=...). {_OVERRIDE_HINT}"
)
_MOSAIC_WARNING = (
    "a polarization mosaic is detected: for a polarization camera, use polar_node "
    f"(polar_topic:=...), or --polar-topic for a bag. {_OVERRIDE_HINT}"
)
_log = logging.getLogger("didh_ros")


class CameraStream:
    """Decodes messages, and infers the sensor by a majority vote over recent frames.

    Attributes:
        warning: Why the pixels contradict the configured camera type, or an empty string.
    """

    def __init__(self, config: DehazeConfig) -> None:
        self.warning = ""
        self._config = config
        self._format: tuple[Any, ...] = ()
        self._votes: deque[Pattern] = deque(maxlen=_VOTE_COUNT)
        self._frames_until_detection = 0
        self._logged_warning = ""

    def decode_message(self, message: Any) -> Frame:
        """Decode an `Image` or a `CompressedImage`, and update `warning`.

        The detected pattern selects the sensor only with `camera=auto` and a mono encoding.

        Raises:
            FrameError: `message` is malformed, or its encoding is for the other camera type.
        """
        config, encoding = self._config, decoding.get_encoding(message).lower()
        frame = decoding.decode_message(message, config.is_mosaic, config.sensor)
        if (encoding, frame.pixels.shape) != self._format:
            self._format, self._frames_until_detection = (encoding, frame.pixels.shape), 0
            self._votes.clear()
        if config.check_mosaic or config.sensor is None:
            self._update_votes(message, frame)
        is_checked = config.check_mosaic and not decoding.is_mosaic_encoding(encoding)
        self.warning = self._get_warning("bayer" in encoding) if is_checked else ""
        if self.warning and self.warning != self._logged_warning:
            self._logged_warning = self.warning
            _log.warning(self.warning)
        if config.sensor is None and self._has_majority("colour_mosaic"):
            return replace(frame, sensor=get_default_mosaic_sensor(has_colour_filters=True))
        return frame

    def _update_votes(self, message: Any, frame: Frame) -> None:
        self._frames_until_detection -= 1
        # With `camera=auto`, the output's encoding depends on the first vote.
        needs_first_vote = self._config.sensor is None and not self._votes
        if self._frames_until_detection > 0 and not needs_first_vote:
            return
        pattern: Pattern = "unknown"
        if frame.pixels.ndim == 2 or "bayer" in decoding.get_encoding(message).lower():
            with suppress(FrameError):  # This Bayer order or compression cannot hold a mosaic.
                raw = frame if frame.pixels.ndim == 2 else decoding.decode_mosaic(message, None)
                pattern = detect_pattern(raw.pixels, get_white_level(raw.pixels, raw.bits))
        self._frames_until_detection = 0
        if pattern != "unknown":
            self._votes.append(pattern)
        # Every frame is classified while the vote is open, which corrects an error within 5 frames.
        is_decided = len(self._votes) == _VOTE_COUNT and self._has_majority(pattern)
        if is_decided or pattern == "unknown":
            self._frames_until_detection = _DETECTION_INTERVAL_FRAMES

    def _has_majority(self, *patterns: Pattern) -> bool:
        return 2 * sum(vote in patterns for vote in self._votes) > len(self._votes)

    def _get_warning(self, is_bayer: bool) -> str:
        if len(self._votes) < _MIN_VOTES_FOR_WARNING:
            return ""
        if self._config.is_mosaic:
            return _NO_MOSAIC_WARNING if self._has_majority("plain", "bayer") else ""
        # A Bayer filter over a saturated colour can resemble a mono mosaic.
        is_mosaic = self._has_majority("colour_mosaic") or (
            not is_bayer and self._has_majority("mono_mosaic")
        )
        return _MOSAIC_WARNING if is_mosaic else ""
