import json
import re
import subprocess
from html.parser import HTMLParser
from importlib.util import find_spec
from itertools import cycle
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from didh_ros import cli, demosaic
from didh_ros.bench import command, run, speed
from didh_ros.cli.options import PROCESSING_SETTINGS
from didh_ros.core.config import DehazeConfig
from didh_ros.detection import Detection, load_detector
from didh_ros.evaluation import baselines, detection_metrics, quality
from didh_ros.evaluation.angles import to_mosaic
from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.polar_baselines import dehaze_closed_form
from didh_ros.imaging.frames import Frame
from didh_ros.io.image_writer import write_image
from didh_ros.system.resources import ENGINES_DIRECTORY
from tests.bags.recordings import record_bag
from tests.synthetic_images import (
    add_fog,
    compute_psnr,
    make_clear_image,
    make_hazy_image,
    make_hazy_mosaic,
    simulate_polarizers,
)
from tests.tiny_detector import (
    make_street,
    write_detector,
    write_foggy_streets,
    write_ultralytics_detector,
)


def read_report(directory):
    return json.loads((directory / "didh_report.json").read_text())


def index_by_method(rows):
    return {row["method"]: row for row in rows}


@pytest.mark.slow
def test_bench_reports_all_sections_for_bag(python, tmp_path):
    options = ["--topic", "/front/image_raw", "--seconds", 0.1, "--live-seconds", 0.5]
    output = python("-m", "didh_ros", "bench", record_bag(tmp_path), *options).stdout
    result = read_report(tmp_path)
    speeds = index_by_method(result["speed"])
    assert {"didh cpu", "AOD-Net", "dark channel", "CLAHE"} <= speeds.keys()
    assert list(speeds["didh cpu"]["stages_ms"]) == ["downsample", "network", "image", "restore"]
    assert index_by_method(result["quality"])["didh"]["flicker"] > 0
    assert result["machine"]["numpy"] == np.__version__
    assert "dark channel" in output
    if find_spec("rclpy"):
        assert [row["node"] for row in result["live"]] == ["dehazing", "forwarding"]
        for row in result["live"]:
            assert row["rate_hz"] == pytest.approx(1 / 0.033)
            assert row["dropped"] < row["sent"] == 15


def test_timing_reports_percentiles_of_the_timed_calls(monkeypatch):
    clock, durations = [0.0], cycle([0.001] * 90 + [0.01] * 8 + [0.1] * 2)

    def advance_clock(_frame):
        clock[0] += next(durations)

    fake_time = SimpleNamespace(perf_counter=lambda: clock[0], process_time=lambda: clock[0] / 2)
    monkeypatch.setattr(speed, "time", fake_time)
    method = speed.TimedMethod(advance_clock)
    speed.run_rounds([method], [None], 8.0)
    assert speed.compute_percentiles_ms(method.seconds) == pytest.approx(
        {"p50_ms": 1, "p95_ms": 10, "p99_ms": 100}
    )
    assert method.cpu_seconds == pytest.approx(sum(method.seconds) / 2)


def test_pairs_are_scored_and_names_are_html_escaped(didh, tmp_path):
    name = "<img src=x onerror=alert(1)>'\"&"
    write_image(tmp_path / name / "hazy" / "<script>.png", add_fog(make_clear_image()))
    write_image(tmp_path / name / "GT" / "<script>.png", make_clear_image())
    didh("bench", name, "--only", "quality")
    scores = index_by_method(read_report(tmp_path)["quality"])
    assert scores["input"]["psnr"] == pytest.approx(
        compute_psnr(add_fog(make_clear_image()), make_clear_image())
    )
    assert all(scores["didh"][key] > scores["input"][key] for key in ("psnr", "ssim", "ms_ssim"))

    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((tmp_path / "didh_report.html").read_text())
    assert f"{name}: <script>.png" in text
    assert [tag for tag, _ in tags].count("script") == 1
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 2
    assert all(source.startswith("data:image/jpeg") for source in sources)


def test_custom_detector_with_and_without_boxes(didh, tmp_path):
    pytest.importorskip("pycocotools", reason="AP needs the [detector] extra")
    (tmp_path / "mine.py").write_text(
        "import numpy as np\ndef make():\n"
        "    car = ((10, 10, 50, 40), 0.9, 'car')\n"
        "    return lambda rgb: [car] * int(np.percentile(rgb, 2) < 60)\n"
    )
    for index in range(3):
        write_image(tmp_path / "set" / "images" / f"{index}.png", add_fog(make_clear_image(index)))
    didh("bench", "set", "--only", "quality", "--detector", "mine.py:make")
    assert index_by_method(read_report(tmp_path)["detector"])["didh"]["gained"] == 3
    boxes = {
        "images": [{"id": 9 - index, "file_name": f"{index}.png"} for index in range(3)],
        "annotations": [
            {"image_id": 9 - i, "category_id": 3, "bbox": [10, 10, 40, 30]} for i in range(3)
        ],
        "categories": [{"id": 3, "name": "car"}],
    }
    (tmp_path / "set" / "boxes.json").write_bytes(json.dumps(boxes).encode("utf-8-sig"))
    didh("bench", "set", "--only", "quality", "--detector", "mine.py:make")
    rows = index_by_method(read_report(tmp_path)["detector"])
    assert (rows["input"]["ap"], rows["didh"]["ap"], rows["didh"]["low"]) == pytest.approx(
        (0, 100, 100)
    )
    assert (
        "0.0 with no dehazing, 100.0 with didh (+100.0) and" in read_report(tmp_path)["verdict"][0]
    )
    page = (tmp_path / "didh_report.html").read_text()
    assert "only a rough guide" in page
    assert "correct detections: 0 before, 1 after" in page
    assert set(re.findall(r"<th>([^<]+)</th>", page)) <= set(re.findall(r"<dt>([^<]+)</dt>", page))


def test_confidence_interval_reflects_per_image_gain():
    pytest.importorskip("pycocotools", reason="AP needs the [detector] extra")
    hit, names = [Detection((0, 0, 10, 10), 0.9, "car")], [f"{index}.png" for index in range(20)]
    truth = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [
            {"image_id": index, "category_id": 1, "bbox": [0, 0, 10, 10]} for index in range(20)
        ],
        "categories": [{"id": 1, "name": "car"}],
    }
    found = {
        m: {n: hit * (i < hits) for i, n in enumerate(names)} for m, hits in (("a", 10), ("b", 15))
    }
    before, after = detection_metrics.compute_average_precision(found, truth, "a")
    assert (before["ap"], after["gain"]) == pytest.approx((50, 25), abs=1)
    assert 0 < after["low"] < 15 < 35 < after["high"] < 55


def test_false_positives_and_per_class_ap_are_reported():
    names, box = [f"{index}.png" for index in range(30)], (0, 0, 10, 10)
    truth = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [
            {"image_id": index, "category_id": category, "bbox": [50 * category, 0, 10, 10]}
            for index in range(30)
            for category in (0, 1)
        ],
        "categories": [{"id": 0, "name": "car"}, {"id": 1, "name": "person"}],
    }
    false_positive = Detection((0, 90, 10, 99), 0.6, "car")
    found = {
        name: [Detection(box, 0.9, "car"), false_positive._replace(score=0.4)] for name in names
    }
    found |= {name: [Detection(box, 0.9, "car"), false_positive] for name in names[:10]}
    (row,) = detection_metrics.compute_average_precision({"a": found}, truth, "a")
    assert row["false_share"] == pytest.approx(10 / 40)
    assert row["ap_by_class"] == pytest.approx({"car": 100, "person": 0})
    del found[names[0]]  # 29 boxes of each class remain.
    (row,) = detection_metrics.compute_average_precision({"a": found}, truth, "a")
    assert row["ap_by_class"] == {}


def score_boxes(tmp_path, category="car", image_id=1, file_name="a.png", label="car"):
    boxes = {
        "images": [{"id": image_id, "file_name": file_name}],
        "annotations": [{"image_id": str(image_id), "category_id": "7", "bbox": ["0", 0, 10, 10]}],
        "categories": [{"id": 7, "name": category}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    found = {"raw": {"a.png": [Detection((0, 0, 10, 10), 0.9, label)]}}
    return detection_metrics.compute_average_precision(
        found, read_boxes(tmp_path / "boxes.json"), "raw"
    )[0]["ap"]


@pytest.mark.parametrize(
    "variant",
    [
        {"category": "Car"},
        {"label": "CAR"},
        {"category": "Pedestrian", "label": "person"},
        {"image_id": "frame-a"},
        {"file_name": "C:\\data\\images\\a.png"},
        {"file_name": "./a.png"},
    ],
)
def test_coco_file_variants_are_parsed(tmp_path, variant):
    assert score_boxes(tmp_path, **variant) == pytest.approx(100)


def test_coco_mismatch_error_names_values(tmp_path):
    with pytest.raises(ValueError, match=r"\(fahrzeug\) match none .* \(car\)"):
        score_boxes(tmp_path, category="Fahrzeug")
    with pytest.raises(ValueError, match=r"'b\.png', not 'a\.png'"):
        score_boxes(tmp_path, file_name="b.png")


def test_references_in_subdirectories_match_by_path(didh, tmp_path):
    for seed, drive in enumerate(("drive35", "drive36")):
        write_image(tmp_path / "set/hazy" / drive / "0001.png", make_clear_image(seed))
        write_image(tmp_path / "set/clear" / drive / "0001.png", make_clear_image(seed))
    for source in (["set"], ["set/hazy", "--references", "set/clear"]):
        didh("bench", *source, "--only", "quality")
        assert index_by_method(read_report(tmp_path)["quality"])["input"]["psnr"] == 100
    (tmp_path / "set/clear/drive36/0001.png").unlink()
    assert "drive36" in didh("bench", "set", "--only", "quality", status=1)


def test_hazy_and_clear_frames_are_scored_separately(didh, tmp_path):
    wide = make_street(0)[0]
    for index in range(14):
        view = np.roll(wide, 32 * (index // 7), axis=1)
        write_image(
            tmp_path / f"drive/{index}.png", (add_fog(view) if index >= 11 else view)[..., ::-1]
        )
    detector = write_detector(tmp_path / "tiny.onnx")
    didh(
        "bench",
        "drive",
        "--only",
        "quality",
        "--rate",
        1,
        "--detector",
        detector,
        "--baselines",
        "clahe",
    )
    result, page = read_report(tmp_path), (tmp_path / "didh_report.html").read_text()
    assert result["verdict"][0].startswith("21% of the 14 frames had haze")
    assert re.search(
        r"haze, confident detections went from 0 to [1-9]\d* with didh and to \d+ with CLAHE",
        result["verdict"][0],
    )
    assert [row["method"] for row in result["first_detection"]] == ["didh", "CLAHE"]
    by_haze = [row for row in result["detector_by_haze"] if row["method"] == "didh"]
    assert (by_haze[0]["haze_level"], by_haze[0]["frames"], by_haze[0]["gained"]) == (
        "0 to 0.1",
        11,
        0,
    )
    assert sum(row["frames"] for row in by_haze) == 14
    assert page.index("21%") < page.index("<img") < page.index("<table")
    assert [int(n) >= 11 for n in re.findall(r"drive: (\d+)\.png", page)] == [True] * 2
    assert "13 s" in page
    assert list(index_by_method(result["quality"])) == ["input", "didh", "CLAHE"]
    rows = {(row["weather"], row["method"]): row for row in result["quality_by_weather"]}
    assert (rows["clear", "didh"]["untouched"], rows["hazy", "didh"]["untouched"]) == (11, 0)
    assert rows["hazy", "didh"]["orb_inliers"] > rows["hazy", "input"]["orb_inliers"]
    assert rows["clear", "input"]["klt_tracks"] > 100
    assert set(re.findall(r"<th>([^<]+)</th>", page)) <= set(re.findall(r"<dt>([^<]+)</dt>", page))


def test_mosaic_and_angle_sources_are_scored(didh, tmp_path):
    mosaic, scene = make_hazy_mosaic(colour=True)
    write_image(tmp_path / "raw" / "a.png", mosaic)
    write_image(tmp_path / "clear" / "a.png", (scene[::2, ::2, ::-1] / 0.7).astype(np.uint8))
    options = ["--camera", "imx250myr", "--linear", "--references", "clear", "--exposure", 0.7]
    options += ["--baselines", "none"]
    didh("bench", "raw", "--only", "quality", "--only", "speed", "--seconds", 0.05, *options)
    scores = index_by_method(read_report(tmp_path)["quality"])
    assert scores["didh"]["psnr"] > scores["input"]["psnr"] + 3
    assert "didh demosaic" in index_by_method(read_report(tmp_path)["speed"])
    for angle, plane in zip(
        (0, 45, 90, 135), simulate_polarizers(make_hazy_image() * 0.7, 0.2, 1), strict=True
    ):
        write_image(tmp_path / "scene" / f"{angle}.png", plane.astype(np.uint8))
    didh("bench", "scene", "--only", "quality", "--baselines", "none")
    assert [row["didh"] > 35 for row in read_report(tmp_path)["demosaicing"]] == [True, True]


def test_files_part_passes_every_setting_to_the_command(didh, tmp_path, monkeypatch):
    received = []

    def run_in_process(arguments, **_):
        assert arguments[1:4] == ["-m", "didh_ros", "dehaze"]
        return subprocess.CompletedProcess(arguments, cli.main(arguments[3:]))

    def record_options(options):
        """Stands in for `didh dehaze`."""
        received.append(DehazeConfig.from_values(vars(options)))
        return 0

    monkeypatch.setattr(command, "_TIMED_FRAME_LIMITS", (2, 2))
    monkeypatch.setattr(command, "subprocess", SimpleNamespace(run=run_in_process))
    monkeypatch.setattr(cli.dehaze, "run_dehaze", record_options)
    values = {
        "model": str(ENGINES_DIRECTORY / "rgb"), "backend": "cpu", "preset": "fast",
        "strength": 0.5, "max_gain": 3.0, "threads": 1, "output_width": 32, "bits": 10,
        "linear_input": True, "black_level": 4.0, "red_gain": 1.5, "blue_gain": 2.0,
        "linear": True, "offset_x": 2, "offset_y": 4,
    }  # fmt: skip
    assert {"camera", *values} >= {setting.name for setting in PROCESSING_SETTINGS}
    options = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in values.items()
    ]
    didh("bench", "--only", "files", "--size", "64x48", *options)
    assert received == [DehazeConfig(**values)] * 6
    assert [(row["files"], row["size"]) for row in read_report(tmp_path)["files"]] == [
        (suffix, "64x48") for suffix in (".jpg", ".png", ".mp4")
    ]


@pytest.mark.slow
def test_files_part_reports_the_error_of_the_command(tmp_path):
    config = DehazeConfig(model=str(tmp_path / "absent_model"))
    with pytest.raises(ChildProcessError, match="absent_model"):
        command.measure_command([Frame(make_hazy_image(64, 48))], config)


def test_missing_dependencies_are_rejected_before_any_work(didh, tmp_path, monkeypatch):
    write_foggy_streets(tmp_path / "set", 1)
    for module in (run, detection_metrics):
        monkeypatch.setattr(module, "find_spec", lambda _: None)
    for name in ("_measure_timing", "_evaluate_clips"):
        monkeypatch.delattr(run, name)
    assert "[detector] extra" in didh("bench", "set", "--detector", "tiny.onnx", status=1)
    assert "[ros] extra" in didh("bench", "set", "--only", "live", status=1)
    assert "tensorrt-rtx" in didh("bench", "set", "--only", "plan", status=1)
    (tmp_path / "set/boxes.json").unlink()
    assert "absent.onnx" in didh("bench", "set", "--detector", "absent.onnx", status=1)


@pytest.mark.slow
def test_detector_latency_is_measured_for_each_chain(tmp_path):
    detector = write_ultralytics_detector(tmp_path / "tiny.onnx", size=64)
    parts = ["speed", "live"] if find_spec("rclpy") else ["speed"]
    frames = [Frame(make_hazy_image(96, 64), bgr=False)]
    plan = run.BenchmarkPlan(
        tmp_path, parts=parts, detector=str(detector), seconds=0.01, live_seconds=0.01
    )
    rows = run._measure_detector_latency(frames, plan, load_detector(str(detector)))
    chains = ["detector alone", "fused graph", "dehazer, then detector"]
    assert [row["chain"] for row in rows] == chains * len(parts)
    assert len({row["route"] for row in rows}) == len(parts)


def test_metrics_match_known_values():
    grey = np.full((200, 200, 3), 100, np.uint8)
    assert quality.compute_psnr(grey + 5, grey) == pytest.approx(20 * np.log10(255 / 5))
    luminance = (2 * 100 * 150 + 2.55**2) / (100**2 + 150**2 + 2.55**2)
    assert quality.compute_ssim(grey + 50, grey) == pytest.approx(luminance, abs=1e-3)
    assert quality.compute_ms_ssim(grey + 50, grey) == pytest.approx(luminance**0.1333, abs=1e-3)
    assert quality.compute_flicker(
        [quality.compute_low_frequency_change(grey + i % 2, grey) for i in range(9)]
    ) == pytest.approx(2)
    grey[:10, :, 1], grey[10:20] = 254, 253
    assert quality.compute_clipped_fraction(grey) == pytest.approx(0.05)
    assert quality.compute_auc([3, 2, 1], [1, 0]) == pytest.approx(5.5 / 6)


def test_aod_net_matches_across_runtimes():
    torch = pytest.importorskip("torch", reason="needs the [train] extra")
    from didh_ros.evaluation.aod_net import run_aod_net
    from didh_ros.evaluation.gpu_baselines import AodNet

    frame = make_hazy_image(64, 48)
    in_pytorch = AodNet()(torch.from_numpy(frame))[0].numpy()
    assert in_pytorch.std() > 2
    assert compute_psnr(run_aod_net(frame), in_pytorch) > 40


def test_the_dark_channel_prior_dehazes():
    clear = make_clear_image()
    clear[:40] = 215
    assert (
        compute_psnr(baselines.apply_dark_channel_prior(add_fog(clear, 0.8)), clear)
        > compute_psnr(add_fog(clear, 0.8), clear) + 6
    )


def test_schechners_method_inverts_its_own_model():
    transmission = np.tile(np.r_[np.zeros(30), np.linspace(0.3, 0.8, 210)][:, None], 320)
    scene = make_clear_image()[..., 1] * 0.7
    angles = simulate_polarizers(scene * transmission, 0, 0) + simulate_polarizers(
        160 * (1 - transmission), 0.3, 1
    )
    radiance = dehaze_closed_form(demosaic(to_mosaic(np.rint(angles).astype(np.uint8))))[30:, :, 0]
    hazy, scene = (cv2.resize(image, (160, 120))[30:] for image in (angles.mean(0), scene))
    assert compute_psnr(radiance, scene) > compute_psnr(hazy, scene) + 15


def test_mosaic_scores_use_mask_and_include_baselines(didh, tmp_path):
    mosaic, scene = make_hazy_mosaic(colour=True)
    scene = np.rint(scene[..., ::-1]).astype(np.uint8)
    scene[:120], mask = 255, np.repeat(np.uint8([0, 255]), 120)[:, None].repeat(320, 1)
    for directory, image in (("mosaic", mosaic), ("clear", scene), ("scored", mask)):
        write_image(tmp_path / directory / "a.png", image)
    options = ["--only", "quality", "--camera", "imx250myr", "--linear", "--references", "clear"]
    scores = []
    for extra_options in (
        [],
        ["--scored", "scored", "--baselines", "none"],
        ["--scored", "scored", "--baselines", "none", "--output-width", 160],
    ):
        didh("bench", "mosaic", *options, *extra_options)
        rows = json.loads((tmp_path / "didh_report.json").read_text())["quality"]
        scores.append({row["method"]: row["psnr"] for row in rows})
    assert list(scores[0]) == ["input", "didh", "closed form", "RGB model"]
    assert scores[1]["didh"] > scores[0]["didh"] + 10
    assert scores[2]["didh"] == pytest.approx(scores[1]["didh"], abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("camera", "size", "max_mb"),
    [("rgb", "1920x1080", 40), ("imx250mzr", "2448x2048", 100), ("imx250myr", "2448x2048", 150)],
)
def test_compiled_plan_memory_traffic_is_bounded(python, tmp_path, camera, size, max_mb):
    pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")
    python(
        "-m",
        "didh_ros",
        "bench",
        "--only",
        "plan",
        "--camera",
        camera,
        "--size",
        size,
        "--preset",
        "fast",
    )
    [plan] = json.loads((tmp_path / "didh_report.json").read_text())["plan"]
    frame_in_and_out = 2 * np.prod(list(map(int, size.split("x")))) / 1e6
    assert frame_in_and_out < plan["full_size_mb"] < max_mb
