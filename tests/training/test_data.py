import json
from pathlib import Path

import numpy as np
import pytest

from didh_ros.evaluation.pairs import find_pairs
from didh_ros.io.image_writer import write_image
from tests.synthetic_images import add_fog, make_clear_image
from training.data import augmentation, depth, fog_simulator, rgb_pairs, rgb_samples
from training.data.datasets import Scene, find_pools, split_scenes
from training.data.samples import Samples
from training.data.synthesis import HazyPair
from training.recipe import Source, load_recipe


def create_samples(source, root, validation_fraction=0):
    recipe = load_recipe("default", ["losses.detection=0"])
    recipe = recipe.merge_settings(sources=[source], validation_share=validation_fraction)
    return Samples(recipe, root)


@pytest.mark.parametrize(
    ("hazy", "clear"),
    [
        ("hazy/a b.png", "clear/a b.jpg"),
        ("hazy/1400_7.png", "gt/1400.png"),
        ("hazy/1_3_0.90179.png", "clear/1.png"),
        ("hazy/0001_0.8_0.2.jpg", "gt/0001.png"),
        ("hazy/01_outdoor_hazy.JPG", "GT/01_outdoor_GT.jpg"),
    ],
)
def test_pairs_are_found_in_the_layouts_of_reside_and_ntire(tmp_path, hazy, clear):
    for name in (hazy, clear):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    assert find_pairs(tmp_path) == [(tmp_path / hazy, tmp_path / clear)]


def test_no_scene_is_in_both_subsets():
    scenes = [Scene(Path(f"{1400 + index}_{k}.png")) for index in range(20) for k in range(3)]
    training, validation = (
        {scene.image.stem[:4] for scene in subset} for subset in split_scenes(scenes, 0.2)
    )
    assert (len(training), len(validation), training & validation) == (16, 4, set())


def test_no_group_of_video_frames_is_in_both_subsets(tmp_path):
    (tmp_path / "images").mkdir()
    images = [{"id": i, "file_name": f"frame{i}.png", "group": i // 5} for i in range(50)]
    for image in images:
        (tmp_path / "images" / image["file_name"]).touch()
    annotations = {"images": images, "annotations": [], "categories": []}
    (tmp_path / "boxes.json").write_text(json.dumps(annotations))
    training, validation = (
        {int(scene.image.stem[5:]) // 5 for scene in pool.scenes}
        for pool in find_pools(tmp_path, Source(use="boxes"), 0.2)
    )
    assert (len(training), len(validation), training & validation) == (8, 2, set())


@pytest.mark.parametrize(
    "use", ["pairs", "transfer", "rehaze", "fog", "clear", "blank", "unpaired"]
)
def test_samples_are_in_range_and_deterministic(pairs, use):
    directory = {"unpaired": "hazy", "fog": "GT", "clear": "GT"}.get(use, ".")
    dataset = create_samples(Source(folder=directory, use=use), pairs)
    samples = [dataset[index] for index in range(9)]
    np.testing.assert_equal(dataset[3], samples[3])
    for sample in samples:
        assert all(0 <= layer.min() <= layer.max() <= 1 for layer in sample.values())
        assert sample["has_pseudo_target"] == (use == "unpaired")
    errors = [np.abs(sample["hazy"] - sample["target"]).mean() for sample in samples]
    if use in ("clear", "blank"):
        assert max(errors) == 0
    elif use != "unpaired":
        assert np.median(errors) > 0.03


@pytest.mark.parametrize("names", [{"skip": ["01", "03"]}, {"only": ["00", "02"]}])
def test_scenes_are_filtered_by_name(pairs, names):
    training, _ = find_pools(pairs, Source(use="pairs", **names), 0)
    assert [scene.image.stem for scene in training.scenes] == ["00_GT", "02_GT"]


def test_filtering_never_moves_a_validation_scene_into_training(pairs):
    pools = find_pools(pairs, Source(use="pairs"), 0.5)
    training, validation = ([scene.image.stem[:2] for scene in pool.scenes] for pool in pools)
    assert find_pools(pairs, Source(use="pairs", skip=training[:1]), 0.5)[1] == pools[1]
    with pytest.raises(ValueError, match="leave nothing"):
        find_pools(pairs, Source(use="pairs", only=validation), 0.5)


def test_an_unreadable_image_is_reported_once_and_skipped(pairs, caplog):
    (pairs / "hazy" / "01_hazy.png").write_text("not an image")
    samples = create_samples(Source(use="transfer"), pairs)
    assert all(samples[index]["hazy"].any() for index in range(12))
    assert caplog.text.count("01_hazy.png") == 1


@pytest.mark.parametrize("use", ["transfer", "rehaze"])
def test_onto_applies_haze_to_other_images(pairs, use):
    for name in "ab":
        write_image(pairs / "green" / f"{name}.png", np.full((40, 60, 3), (0, 200, 0), np.uint8))
    samples = create_samples(Source(use=use, onto=["green"]), pairs, validation_fraction=0.5)
    ((sample,),) = samples.create_validation_samples().values()
    assert sample["target"][::2].max() == 0
    assert sample["hazy"][::2].mean() > 0.2
    (training,), (validation,) = samples.training_pools, samples.validation_pools
    assert not set(training.scenes) & set(validation.scenes)
    assert not set(training.haze_sources) & set(validation.haze_sources)


def test_fog_on_a_directory_of_pairs_uses_only_the_clear_images(pairs):
    training, _ = find_pools(pairs, Source(use="fog"), 0)
    assert {scene.image.parent.name for scene in training.scenes} == {"GT"}


def test_a_pair_with_very_little_haze_is_labelled_clear():
    clear = np.full((8, 8, 3), 0.3, np.float32)
    labels = [rgb_pairs.compute_haze_label(clear + veil, clear) for veil in (0.01, 0.045, 0.2)]
    assert labels == pytest.approx([0, 0.5, 1], abs=1e-4)


@pytest.mark.parametrize("use", ["transfer", "rehaze", "unpaired", "boxes", "clear"])
def test_augmentation_preserves_shape_type_and_range(use):
    images = [make_clear_image(0, 48, 48) / 255, np.zeros((48, 48, 3)), np.ones((48, 48, 3))]
    for seed in range(90):
        image = images[seed % 3].astype(np.float32)
        augmented = rgb_pairs.augment_scene(image, use, np.random.default_rng(seed))
        assert (augmented.shape, augmented.dtype) == (image.shape, np.float32)
        assert -1e-5 <= augmented.min() <= augmented.max() <= 1 + 1e-5


def test_glda_pastes_small_hazy_patches_on_the_clear_image():
    hazy, clear = np.ones((90, 90, 3)), np.zeros((90, 90, 3))
    fractions = [
        augmentation.apply_glda(hazy, clear, 50, np.random.default_rng(seed)).mean()
        for seed in range(30)
    ]
    assert 0 < min(fractions) < max(fractions) <= 3 * 50**2 / 90**2


@pytest.mark.parametrize(("occluder", "expected_transmission"), [("mud", 0), ("cabin", 1)])
def test_mud_blocks_the_view_and_a_cabin_does_not(occluder, expected_transmission):
    image = make_clear_image(0, 64, 64).astype(np.float32) / 255
    pair = HazyPair(image, image, np.full((64, 64), 0.5))
    effects = rgb_samples.CameraEffects(**{occluder: 1.0})
    for seed in range(8):
        result, occlusion = rgb_samples.simulate_camera(pair, effects, np.random.default_rng(seed))
        is_covered, is_visible = occlusion > 0.9 * occlusion.max(), occlusion < 0.002
        assert 0 < is_covered.mean() < 0.8
        assert np.abs(result.transmission[is_covered] - expected_transmission).mean() < 0.15
        assert np.abs(result.transmission[is_visible] - 0.5).max() < 0.01
        # The target keeps the occluder, since no dehazer can see behind it.
        assert np.abs(result.target - result.hazy)[is_covered].mean() < 0.03
        assert np.abs(result.target - image)[is_covered].mean() > 0.05


def test_depth_is_recovered_from_a_pair():
    recovered = depth.from_pair(add_fog(make_clear_image()), make_clear_image())
    assert np.median(np.abs(recovered - np.linspace(1.3, 0.5, 128)[:, None])) < 0.05


def test_a_boxed_object_takes_the_depth_of_the_ground_below_it():
    image = np.full((64, 64, 3), 40, np.uint8)
    image[24:56, 24:40] = 100
    for seed in range(4):
        boxes = np.array([[24, 24, 40, 56]]) / 64
        relative_depth = depth.sample_ground_plane(image, np.random.default_rng(seed), boxes)
        object_top, background = relative_depth[56, 64], relative_depth[56, 36]
        assert object_top == pytest.approx(relative_depth[100, 64], rel=0.3)
        assert background > 1.3 * object_top


@pytest.fixture(scope="module")
def simulated_pairs():
    """Fog on a texture whose depth rises from left to right."""
    clear = np.random.default_rng(0).uniform(0, 0.8, (48, 64, 3)).astype(np.float32)
    ramp = np.tile(np.linspace(0, 2, 64, dtype=np.float32), (48, 1))
    return [fog_simulator.add_fog(clear, ramp, np.random.default_rng(seed)) for seed in range(60)]


class TestFogSimulator:
    def test_outputs_are_in_range(self, simulated_pairs):
        for pair in simulated_pairs:
            assert pair.hazy.shape == pair.target.shape == (48, 64, 3)
            assert all(layer.dtype == np.float32 for layer in pair)
            assert all(0 <= layer.min() <= layer.max() <= 1 for layer in pair)

    def test_contrast_and_transmission_fall_with_depth(self, simulated_pairs):
        hazy, _, transmission = map(np.array, zip(*simulated_pairs, strict=True))
        contrast = np.abs(np.diff(hazy, axis=1)).mean((0, 1, 3))
        assert contrast[:10].mean() > 2 * contrast[-10:].mean()
        assert transmission[..., :20].mean() > 2 * transmission[..., -20:].mean()

    def test_the_target_has_more_contrast_and_lower_blacks(self, simulated_pairs):
        for pair in simulated_pairs:
            hazy, target = pair.hazy[:, 8:24], pair.target[:, 8:24]
            assert np.diff(target, axis=0).std() > np.diff(hazy, axis=0).std()
            assert np.quantile(target, 0.02) < np.quantile(hazy, 0.02)

    def test_the_target_keeps_lamps_but_reduces_their_glow(self):
        black, near = np.zeros((96, 96, 3), np.float32), np.zeros((96, 96), np.float32)
        pairs = [fog_simulator.add_fog(black, near, np.random.default_rng(s)) for s in range(20)]
        pairs = [pair for pair in pairs if pair.hazy.max() > 0.95]
        assert len(pairs) > 8
        assert np.median([pair.target.max() for pair in pairs]) > 0.9
        assert all(pair.target.mean() < 0.5 * pair.hazy.mean() for pair in pairs)

    def test_the_target_has_less_of_a_sandstorms_cast(self, monkeypatch):
        monkeypatch.setattr(fog_simulator, "_SANDSTORM_PROBABILITY", 1)
        grey, distance = np.full((32, 32, 3), 0.4, np.float32), np.ones((32, 32), np.float32)
        for seed in range(8):
            pair = fog_simulator.add_fog(grey, distance, np.random.default_rng(seed))
            hazy_cast, target_cast = (
                np.log(np.median(image[..., 0] / image[..., 2])) for image in pair[:2]
            )
            assert abs(target_cast) < 0.6 * hazy_cast
