import numpy as np
import pytest
import torch

from didh_ros.detection import Detection
from didh_ros.io.image_writer import write_image
from tests.synthetic_images import add_fog
from tests.tiny_detector import make_street, write_detector, write_foggy_streets
from tests.training.fixtures import LEGACY_MODEL, QUICK_SETTINGS, TINY_REFINER, create_trainer
from training.data import boxes
from training.data.samples import Samples
from training.losses.detection import compute_detection_loss, normalize_sample_gradients
from training.recipe import Source, load_recipe


def create_recipe(tmp_path, sources, darker_than=15):
    detector = write_detector(tmp_path / "tiny.onnx", darker_than)
    settings = [*QUICK_SETTINGS, *TINY_REFINER, "batch=1", "validation_share=0"]
    recipe = load_recipe("default", [*settings, f"detection.detector={detector}"])
    return recipe.merge_settings(sources=sources, refinement={"detection_fraction": 0.5})


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    return write_foggy_streets(tmp_path_factory.mktemp("streets"), 3)


def test_positives_gain_score_and_overlap_and_negatives_lose_score():
    exact, shifted, distant, cropped = (
        [0, 0, 10, 10],
        [1, 0, 11, 10],
        [50, 0, 60, 9],
        [80, 0, 90, 9],
    )
    candidates = torch.tensor([[exact, shifted, cropped, *[distant] * 9]]).float().requires_grad_()
    scores = torch.full((1, 12), 0.3, requires_grad=True)
    truth, is_complete = torch.tensor([[exact, cropped]]).float(), torch.tensor([[True, False]])
    compute_detection_loss(candidates, scores, truth, is_complete).sum().backward()
    assert scores.grad.sign()[0, :3].tolist() == [-1, -1, 0]
    assert (scores.grad[0, 3:] >= 0).all()
    assert scores.grad[0, 3:].sum() > 0
    assert candidates.grad[0, 1, 0] > 0


def test_every_sample_gets_the_same_gradient_norm():
    images, weights = torch.rand(2, 3, 8, 8, requires_grad=True), torch.tensor([1.0, 1000.0])
    normalize_sample_gradients(images, lambda x: x.square().sum((1, 2, 3)) * weights).backward()
    first, second = images.grad.flatten(1).norm(dim=1).tolist()
    assert first == pytest.approx(second, rel=1e-4)


def test_pseudo_labels_keep_only_detections_that_survive_a_flip():
    def detect_objects(image):
        """Return the black square, and a box at the left edge whether or not `image` is flipped."""
        columns = np.flatnonzero(image[50].max(1) < 30)
        square = Detection((columns[0], 40, columns[-1] + 1, 60), 0.6, "car")
        return [square, Detection((0, 0, 9, 9), 0.6, "car"), square._replace(label="kite")]

    image = np.full((100, 200, 3), 150, np.uint8)
    image[40:60, 120:140] = 0
    (label,) = boxes.generate_pseudo_labels(image, detect_objects, ["car"])
    assert label.box == pytest.approx((120, 40, 140, 60))


@pytest.mark.parametrize("simulated", [False, True])
def test_boxes_follow_their_objects_through_crops_and_flips(tmp_path, streets, simulated):
    sources = [Source(use="boxes", thickened=0, simulated=simulated), Source(use="blank")]
    samples, gradients = Samples(create_recipe(tmp_path, sources), streets), []
    for batch in map(samples.create_batch, range(6)):
        assert batch["has_pseudo_target"][-2:].tolist() == [not simulated] * 2
        for crop, crop_boxes, is_complete in zip(
            batch["crop"], batch["boxes"], batch["is_complete"], strict=True
        ):
            for left, top, right, bottom in crop_boxes[is_complete].int().tolist():
                inside = crop[:, top + 3 : bottom - 3, left + 3 : right - 3].mean(0)
                gradients.append(inside.diff(dim=1).abs().max().item())
    assert len(gradients) > 8
    assert np.quantile(gradients, 0.7) < 0.03  # The squares are flat, and the scene is not.


@pytest.mark.parametrize(("trained_part", "refined_fraction"), [("generator", 0), ("refiner", 1)])
def test_the_detection_loss_alone_trains_the_network(
    tmp_path, streets, trained_part, refined_fraction
):
    recipe = create_recipe(tmp_path, [Source(use="boxes", thickened=0), Source(use="blank")])
    recipe = recipe.merge_settings(refinement={"detection_fraction": refined_fraction})
    objective = create_trainer(recipe, LEGACY_MODEL).objective.eval()
    batch = Samples(recipe, streets).create_batch(0)
    loss = objective(batch, 0, False)[0]["detection"]
    head = getattr(objective.network, trained_part).get_submodule(
        "head" if trained_part == "generator" else "generator.head"
    )
    (gradient,) = torch.autograd.grad(loss, head.bias)
    head.bias.data -= 0.05 * gradient / gradient.norm()
    assert objective(batch, 0, False)[0]["detection"] < loss - 1e-4


def test_an_anchored_refiner_is_held_to_its_starting_residual(tmp_path, streets, refined_run):
    recipe = create_recipe(tmp_path, [Source(use="boxes"), Source(use="fog")])
    batch = Samples(recipe, streets).create_batch(0)
    free, anchored = (
        create_trainer(recipe.merge_settings(anchored=is_anchored), refined_run).objective.eval()
        for is_anchored in (False, True)
    )
    assert free(batch, 0, False)[0]["residual"] > 1e-5
    losses = anchored(batch, 0, False)[0]
    assert losses["residual"] == 0
    assert losses["refinement"].item() == pytest.approx(1e-3)  # The floor of compute_rmse.
    anchored.network.refiner.generator.head.weight.data.zero_()
    losses = anchored(batch, 0, False)[0]
    assert losses["residual"] > 1e-5
    assert losses["refinement"] > 2e-3


def test_packed_data_keeps_its_boxes_and_needs_no_teacher(tmp_path, monkeypatch, run_training):
    data_root = tmp_path / "data"
    write_image(data_root / "fog" / "0.jpg", add_fog(make_street(0)[0], 0.3)[..., ::-1])
    # Its COCO file states no image size, so downsampling would otherwise move the boxes.
    labelled = write_foggy_streets(data_root / "labelled", 1)
    (labelled / "images" / "0.png").unlink()
    write_image(labelled / "images" / "0.jpg", make_street(0)[0])
    coco_path = labelled / "boxes.json"
    coco_path.write_text(coco_path.read_text().replace(".png", ".jpg"))
    sources = [Source(folder=name, use="boxes") for name in ("fog", "labelled")]
    recipe = create_recipe(tmp_path, [*sources, Source(use="blank")], darker_than=60)
    (tmp_path / "recipe.yaml").write_text(recipe.model_dump_json())
    expected = Samples(recipe, data_root).boxes
    options = ["--config", "recipe.yaml", "--detector", "tiny.onnx", "--max-side", 320]
    run_training("pack", "data", "packed", *options)
    monkeypatch.delattr(boxes, "generate_pseudo_labels")
    actual = Samples(recipe, tmp_path / "packed").boxes
    assert len(expected) == 2
    for actual_boxes, expected_boxes in zip(actual.values(), expected.values(), strict=True):
        np.testing.assert_allclose(actual_boxes, expected_boxes, atol=1e-6)
