from pathlib import Path
from types import SimpleNamespace

import pytest

from didh_ros.ros import dds
from didh_ros.ros.launching.parameter_file import find_unmatched_sections
from didh_ros.ros.launching.plan import (
    StartupFailureHandler,
    build_passed_markers,
    build_player_command,
    build_replay_arguments,
    check_distinct_outputs,
    filter_arguments,
    plan_nodes,
)
from tests.bags.recordings import record_bag


def summarize_plan(**arguments):
    return [(n.executable, n.namespace, n.topic, n.parameters) for n in plan_nodes(arguments)]


def test_default_plan_has_one_dehaze_node():
    assert summarize_plan(strength="") == [("dehaze_node", "/camera", "/camera/image_raw", {})]


def test_several_cameras_each_get_their_own_settings():
    arguments = {"namespace": "truck", "strength": "1", "linear": "True", "model": "imx250myr"}
    assert summarize_plan(
        rgb_topic="/front/image_raw, rear/color/compressed", polar_topic="/raw", **arguments
    ) == [
        ("dehaze_node", "/front", "/front/image_raw", {"strength": 1.0}),
        (
            "dehaze_node",
            "/truck/rear",
            "/truck/rear/color",
            {"strength": 1.0, "image_transport": "compressed"},
        ),
        ("polar_node", "/", "/raw", {"strength": 1.0, "linear": True, "model": "imx250myr"}),
    ]


def test_the_arena_driver_shares_a_process_with_the_polar_node():
    assert summarize_plan(arena="true", serial="0123") == [
        ("arena_polar_node", "/polar", "/polar/image_raw", {"serial": "0123"}),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rgb_topic": "/cam/a", "polar_topic": "/cam/a"}, "listed twice"),
        ({"rgb_topic": "/cam/image-raw"}, "not a topic's name"),
        ({"strength": "lots"}, "strength must be"),
        ({"params_file": "/nowhere.yaml"}, "does not exist"),
        ({"model": "imx250mzr"}, "not rgb"),
        ({"polar_topic": "/raw", "red_gain": "2"}, "both be set"),
        ({"polar_topic": "/raw", "camera": "imx250mzr", "model": "imx250myr"}, "not imx250mzr"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, cause):
    with pytest.raises((ValueError, RuntimeError), match=cause):
        plan_nodes(arguments)


def test_cameras_sharing_namespace_get_separate_outputs():
    stereo = "/stereo/left_image,/stereo/right_image"
    assert [node.namespace for node in plan_nodes({"rgb_topic": stereo})] == stereo.split(",")
    [rig] = plan_nodes({"rgb_topic": stereo, "synchronized": "true", "strength": "0.5"})
    assert (rig.executable, rig.image_out) == ("rig_node", "/stereo/left_image/dehazed/image")
    assert rig.parameters == {"strength": 0.5, "rgb_topic": stereo, "polar_topic": ""}


def test_parent_launch_arguments_are_filtered():
    configurations = {
        "model": "truck.urdf",
        "camera": "zed",
        "strength": "0.5",
        "rgb_topic": "/a/b",
    }
    assert filter_arguments(configurations, {"strength"}) == {
        "strength": "0.5",
        "rgb_topic": "/a/b",
    }


def test_preset_and_freeze_timeout_reach_the_node():
    [node] = plan_nodes({"preset": "fast", "freeze_timeout": "0"})
    assert node.parameters == {"preset": "fast", "freeze_timeout": 0.0}


@pytest.mark.parametrize(
    ("arguments", "namespace", "topic"),
    [
        ({}, "/robot/camera", "/robot/camera/image_raw"),
        ({"namespace": "cab", "rgb_topic": "a/b"}, "/robot/cab/a", "/robot/cab/a/b"),
        ({"namespace": "/cab", "rgb_topic": "a/b"}, "/cab/a", "/cab/a/b"),
        ({"rgb_topic": "/a/b"}, "/a", "/a/b"),
        ({"rgb_topic": "a/b,c/d", "synchronized": "true"}, "/robot", "/robot/a/b"),
    ],
)
def test_pushed_namespace_prefixes_relative_names(arguments, namespace, topic):
    [node] = plan_nodes(filter_arguments({"ros_namespace": "/robot", **arguments}, arguments))
    assert (node.namespace, node.topic) == (namespace, topic)


def test_topics_passed_to_an_earlier_include_are_not_inherited():
    scope = {"polar_topic": "/polar/raw"}
    scope |= build_passed_markers(scope, {"polar_topic"})
    assert "polar_topic" not in filter_arguments(scope, set())
    assert filter_arguments(scope, {"polar_topic"})["polar_topic"] == "/polar/raw"
    assert filter_arguments(scope | {"polar_topic": "/other"}, set())["polar_topic"] == "/other"


def test_two_includes_cannot_publish_one_topic():
    check_distinct_outputs(plan_nodes({"namespace": "a"}), plan_nodes({"namespace": "b"}))
    with pytest.raises(ValueError, match="two includes would publish /camera/dehazed/image"):
        check_distinct_outputs(plan_nodes({}), plan_nodes({}))


def test_a_section_that_matches_no_node_is_reported(tmp_path):
    sections = (
        "dehaze_node",
        "/**/dehaze_node",
        "/*/dehaze_node",
        "/rear/dehaze_node",
        "/**",
        "/typo",
    )
    text = "".join(f'"{section}": {{ros__parameters: {{max_gain: 2}}}}\n' for section in sections)
    text += "front: {dehaze_node: {ros__parameters: {}}}\nplanner: {ros__parameters: {model: a}}"
    (tmp_path / "p.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    nodes = plan_nodes({"rgb_topic": "/front/image_raw", "params_file": str(tmp_path / "p.yaml")})
    named = [warning.split()[2] for warning in find_unmatched_sections(nodes)]
    assert named == ["/dehaze_node", "/rear/dehaze_node", "/typo"]
    nodes += plan_nodes({"rgb_topic": "/rear/image_raw", "params_file": str(tmp_path / "p.yaml")})
    named = [warning.split()[2] for warning in find_unmatched_sections(nodes)]
    assert named == ["/dehaze_node", "/typo"]


def test_only_first_startup_failure_stops_launch():
    [node] = plan_nodes({})
    with pytest.raises(RuntimeError, match="dehaze_node for /camera/image_raw refused"):
        StartupFailureHandler(node)(SimpleNamespace(returncode=2), None)
    handler = StartupFailureHandler(node)
    assert [handler(SimpleNamespace(returncode=code), None) for code in (-11, 2)] == [None, None]


def test_a_replay_finds_the_bags_cameras(tmp_path):
    arguments = build_replay_arguments(
        {"bag": str(record_bag(tmp_path)), "rate": "2", "loop": "true"}
    )
    assert summarize_plan(**arguments) == [
        ("dehaze_node", "/front", "/front/image_raw", {"use_sim_time": True}),
        (
            "dehaze_node",
            "/rear",
            "/rear/image_raw",
            {"use_sim_time": True, "image_transport": "compressed"},
        ),
    ]
    assert {"--clock", "--loop", "2.0", "--read-ahead-queue-size"} < set(
        build_player_command(arguments)
    )


def test_dds_profile_respects_overrides_and_localhost_only():
    for distribution, prefix in (("jazzy", "FASTRTPS"), ("kilted", "FASTDDS")):
        environment = dds.get_profile_environment({"ROS_DISTRO": distribution})
        assert list(environment) == [f"{prefix}_DEFAULT_PROFILES_FILE"]
    assert dds.get_profile_environment({"FASTDDS_DEFAULT_PROFILES_FILE": "mine.xml"}) == {}
    [confined] = set(dds.get_profile_environment({"ROS_LOCALHOST_ONLY": "1"}).values())
    assert "<address>127.0.0.1</address>" in Path(confined).read_text()


@pytest.mark.parametrize("name", ["dehaze", "replay", "detect"])
def test_the_launch_files_load(name):
    pytest.importorskip("launch_ros", reason="no package index has launch_ros")
    import runpy

    path = Path(__file__).parents[2] / "launch" / f"{name}.launch.py"
    description = runpy.run_path(str(path))["generate_launch_description"]()
    assert "rgb_topic" in [argument.name for argument in description.get_launch_arguments()]
