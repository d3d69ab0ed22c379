"""One camera's settings. Launch files, nodes, bags, commands and benchmarks all use these."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from didh_ros import settings
from didh_ros.imaging.sensors import MOSAIC_SENSORS, RGB, SENSORS, Sensor
from didh_ros.model.storage import open_model


@dataclass(frozen=True)
class DehazeConfig(settings.CameraValues):
    """Frozen and validated: a value out of range raises ValueError, which names the setting."""

    green_gain: float = 1.0
    """Set only by `Dehazer`, whose `white_balance` has three gains."""

    def __post_init__(self) -> None:
        for setting in settings.CAMERA_SETTINGS:
            is_sensor = setting is settings.SENSOR and self.camera != settings.AUTO_SENSOR
            (settings.CAMERA if is_sensor else setting).validate_value(getattr(self, setting.name))
        if bool(self.red_gain) != bool(self.blue_gain):
            raise ValueError("red_gain and blue_gain must both be set, or both be 0 for automatic")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> DehazeConfig:
        """Create one from a node's or a command's `values`, ignoring other names."""
        return cls(
            **{field.name: values[field.name] for field in fields(cls) if field.name in values}
        )

    @property
    def sensor(self) -> Sensor | None:
        """The declared sensor, or None where each frame's encoding decides."""
        return SENSORS.get(self.camera)

    @property
    def is_mosaic(self) -> bool:
        return self.sensor is None or self.sensor.is_mosaic

    @property
    def offset(self) -> tuple[int, int]:
        return self.offset_x, self.offset_y

    @property
    def white_balance(self) -> tuple[float, float, float] | None:
        return (self.red_gain, self.green_gain, self.blue_gain) if self.red_gain else None

    def select_for_camera(self, is_mosaic: bool, rig: Collection[bool]) -> DehazeConfig:
        """Return the config of one camera in a `rig`: see `route_settings`."""
        camera = settings.AUTO_SENSOR if is_mosaic else RGB.name
        return DehazeConfig(**{"camera": camera, **route_settings(asdict(self), is_mosaic, rig)})


def route_settings(
    values: Mapping[str, Any], is_mosaic: bool, rig: Collection[bool]
) -> dict[str, Any]:
    """Return those of `values`, given once for several cameras, that apply to one of them.

    `rig` says of each camera whether it sends a mosaic. `camera` names the mosaics' sensor, and
    `model` goes to the cameras of its own kind. A model that fits none raises ModelError.
    """
    routed = dict(values)
    named_sensor = MOSAIC_SENSORS.get(routed.pop("camera", ""))
    if is_mosaic and named_sensor:
        routed["camera"] = named_sensor.name
    if not is_mosaic and any(rig) and not values.get("linear_input"):
        for setting in settings.TONE:
            routed.pop(setting.name, None)
    if values.get("model"):
        mosaics = [named_sensor] if named_sensor else list(MOSAIC_SENSORS.values())
        sensors = [RGB] * (not all(rig)) + mosaics * any(rig)
        if open_model(values["model"], *sensors).sensor.is_mosaic != is_mosaic:
            del routed["model"]
    return routed
