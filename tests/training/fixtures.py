"""Small models, recipes and batches for the training tests."""

from pathlib import Path

from tests.synthetic_images import make_clear_image, make_hazy_image

ASSETS = Path(__file__).parents[1] / "assets"
LEGACY_MODEL = ASSETS / "format_2" / "model"
"""An RGB `maps` model of width 8 with no refiner, as release 0.4.1 exported it."""
QUICK_SETTINGS = [
    "batch=2",
    "refinement={batch: 1, size: 96, crop: 64}",
    "detection.batch=2",
    "detection.crop=[128,96]",
    "optimiser.warmup_steps=0",
    "mixed_precision=false",
]
TINY_NETWORK = ["network.widths=[8,8,8,8]", "discriminator_width=4"]
TINY_REFINER = [*TINY_NETWORK, "network.refiner_widths=[8,8,8,8]"]


def create_trainer(recipe, start_path=None):
    # Imported here, since pytest also collects this module without the [train] extra.
    import torch

    from training.trainer import Trainer

    trainer = Trainer(recipe, torch.device("cpu"))
    trainer.start_from(start_path)
    return trainer


def to_tensor(*images):
    """Stack uint8 H x W x 3 images as N x 3 x H x W, from 0 to 1."""
    import torch

    return torch.stack([torch.from_numpy(image) for image in images]).permute(0, 3, 1, 2) / 255


def create_fixed_batch():
    """Return one hazy and one clear image, each as its own target."""
    hazy = to_tensor(make_hazy_image(256, 256), make_clear_image(0, 256, 256))
    labels = {"is_hazy": hazy.new_ones(2), "transmission": hazy.new_ones(2, 1, 64, 64)}
    return {"hazy": hazy, "target": hazy, **labels}
