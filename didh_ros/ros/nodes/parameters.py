"""Declares settings as ROS parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.parameter import Parameter

from didh_ros import settings
from didh_ros.settings import Setting

_BUILTIN_PARAMETERS = {"use_sim_time", "start_type_description_service"}
_KNOWN_PARAMETERS = {
    *_BUILTIN_PARAMETERS,
    *(setting.name for setting in (*settings.RIG_NODE, *settings.ARENA_NODE)),
}


class NodeWithSettings(LifecycleNode):
    """A lifecycle node whose `declared` settings are parameters, with their values in `values`.

    A subclass processes data only while `is_active`. Settings are validated in the constructor, so
    an invalid one aborts startup with ValueError, regardless of `autostart`.
    """

    def __init__(self, name: str, declared: Sequence[Setting]) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.is_active = False
        self._guard_change_state_service()
        self.values = _declare_parameters(self, declared)
        summary = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        self.get_logger().info(f"settings: {summary}")
        if self.values[settings.AUTOSTART.name]:
            self.trigger_configure()
            self.trigger_activate()

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        """Set `is_active`."""
        self.is_active = True
        return super().on_activate(state)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        """Clear `is_active`."""
        self.is_active = False
        return super().on_deactivate(state)

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        """Clear `is_active`."""
        self.is_active = False
        return super().on_shutdown(state)

    def _guard_change_state_service(self) -> None:
        """Reject invalid transition IDs, for which Humble and Jazzy raise out of the executor."""
        [service] = [service for service in self.services if service.srv_type is ChangeState]
        change_state = service.callback

        def on_change_state(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError as error:  # RCLError has no public name.
                self.get_logger().error(f"rejected transition {request.transition.id}: {error}")
                response.success = False
                return response

        service.callback = on_change_state


def _declare_parameters(node: Node, declared: Sequence[Setting]) -> dict[str, Any]:
    """Declare each setting and return its value. Raise ValueError for an invalid override."""
    overrides = {
        name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()
    }
    # Overrides were auto-declared to be read. Each is redeclared with its descriptor.
    for name in overrides.keys() - _BUILTIN_PARAMETERS:
        node.undeclare_parameter(name)
    # A file's section for a named node overrides launch's values, so those have a prefix.
    for name in [name for name in overrides if name.startswith(settings.LAUNCH_PREFIX)]:
        overrides[name.removeprefix(settings.LAUNCH_PREFIX)] = overrides.pop(name)
    if "use_sim_time" in overrides:
        node.set_parameters([Parameter("use_sim_time", value=overrides["use_sim_time"])])
    # Unrelated names are ignored, because a `/**` section of a parameter file reaches every node.
    for name in overrides.keys() - _KNOWN_PARAMETERS - {setting.name for setting in declared}:
        if suggestions := get_close_matches(name, [setting.name for setting in declared], 1, 0.8):
            raise ValueError(f"there is no parameter {name!r}: did you mean {suggestions[0]!r}?")
    values = {}
    for setting in declared:
        value = overrides.get(setting.name, setting.default)
        # YAML reads a serial number as an integer.
        is_digits = setting.default == "" and type(value) is int
        values[setting.name] = setting.validate_value(str(value) if is_digits else value)
        node.declare_parameter(setting.name, values[setting.name], _build_descriptor(setting), True)
    return values


def register_parameter_callback(
    node: Node, declared: Sequence[Setting], apply: Callable[[dict[str, Any]], None]
) -> None:
    """Call `apply` with the changed settings after each valid runtime parameter update."""
    by_name = {setting.name: setting for setting in declared}

    def on_set(parameters: list[Parameter]) -> SetParametersResult:
        try:
            apply(
                {
                    p.name: by_name[p.name].validate_value(p.value)
                    for p in parameters
                    if p.name in by_name
                }
            )
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)


def _build_descriptor(setting: Setting) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=setting.description,
        additional_constraints=setting.constraint_text,
        read_only=not setting.live,
        # Accepts `1` for `1.0`. `Setting.validate_value` rejects every other type.
        dynamic_typing=setting.live and setting.limits is not None,
    )
    if setting.limits:
        low, high = 0 if setting.allows_zero else setting.limits[0], setting.limits[1]
        if isinstance(setting.default, float):
            span = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [span]
        else:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
