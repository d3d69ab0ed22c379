"""Assembles batches. Each is a function of the seed and its index, so a resumed run is exact."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from didh_ros.imaging.arrays import Array
from training.data import rgb_samples, scenes
from training.data.augmentation import View
from training.data.boxes import create_teacher_loader, find_boxes
from training.data.datasets import Scene, ScenePool, find_pools
from training.data.sample_factory import Sample, create_sample, pack_rgb_sample
from training.data.synthesis import HazyPair
from training.recipe import TRUE_TARGET_USES, Recipe, Source

Batch = dict[str, Tensor]
"""Stacked samples, in four consecutive groups. The last three are optional, and add fields:

1. `recipe.batch` ordinary samples.
2. Duplicates of the first few through another camera, with `duplicate_occlusion`.
3. Refinement samples, with `refinement_hazy`, `refinement_target` and `refinement_window`.
4. Detection samples, with the crop fields of `rgb_samples.create_detection_sample`.
"""

_DETECTION_MIN_CROP = 0.7
_VALIDATED_USES = (*TRUE_TARGET_USES, "clear", "blank")
_IMAGE_USES = (*_VALIDATED_USES, "unpaired")


class Samples(Dataset[Sample]):
    """The samples of `recipe`, whose source directories are relative to `root`.

    Raises:
        FileNotFoundError: A source directory does not exist.
        ValueError: There is nothing to train on, or the detection loss lacks a detector or boxes.
    """

    def __init__(self, recipe: Recipe, root: Path) -> None:
        if all(source.use == "boxes" for source in recipe.sources):
            raise ValueError("there is nothing to train on: pass --data, --pairs or --clear")
        self.recipe = recipe
        pools = [find_pools(root, source, recipe.validation_share) for source in recipe.sources]
        self.training_pools = [training for training, _ in pools]
        self.validation_pools = [validation for _, validation in pools]
        self.boxes: dict[Scene, Array] = {}
        if recipe.losses.detection:
            self._load_boxes(root)

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, index])
        return create_sample(self.recipe, *self._sample_source(rng, _IMAGE_USES), rng)

    def create_batch(self, batch_index: int) -> Batch:
        """Return the batch with the index `batch_index`."""
        recipe = self.recipe
        samples = [self[batch_index * recipe.batch + index] for index in range(recipe.batch)]
        duplicates = [
            self._create_duplicate(batch_index, index, sample)
            for index, sample in enumerate(samples[: recipe.augmentation.twins])
        ]
        refinement_samples = [
            self._create_refinement_sample(batch_index, index)
            for index in range(recipe.refinement_sample_count)
        ]
        detection_samples = [
            self._create_detection_sample(batch_index, index)
            for index in range(recipe.detection.batch if self.boxes else 0)
        ]
        extra_fields: Batch = {}
        for group in filter(None, (duplicates, refinement_samples, detection_samples)):
            samples += [sample for sample, _ in group]
            extra_fields |= default_collate([fields for _, fields in group])
        return default_collate(samples) | extra_fields

    def create_validation_samples(self) -> dict[str, list[Sample]]:
        """Return an uncropped sample of every held-out scene that has a true target, by source."""
        samples: dict[str, list[Sample]] = {}
        for source, pool in zip(self.recipe.sources, self.validation_pools, strict=True):
            if source.use not in _VALIDATED_USES:
                continue
            name = f"{source.use}/{source.folder}" + " onto others" * bool(source.onto)
            for index, scene in enumerate(filter(scenes.is_readable, pool.scenes)):
                rng, scene_pool = np.random.default_rng(index), pool._replace(scenes=[scene])
                sample = create_sample(self.recipe, source, scene_pool, rng, is_training=False)
                samples.setdefault(name, []).append(sample)
        return samples

    def _load_boxes(self, root: Path) -> None:
        settings = self.recipe.detection
        if not settings.detector:
            raise ValueError("`losses.detection` needs a detector: pass --detector")
        get_teacher = create_teacher_loader(settings)
        for source, pool in zip(self.recipe.sources, self.training_pools, strict=True):
            if source.use == "boxes":
                directory = root / source.folder
                boxes_by_scene = find_boxes(directory, pool.scenes, get_teacher, settings.labels)
                pool.scenes[:] = [scene for scene, boxes in boxes_by_scene.items() if len(boxes)]
                if not pool.scenes:
                    raise ValueError(f"no image in {directory} has a box to train on")
                self.boxes |= boxes_by_scene
        if not self.boxes:
            raise ValueError("`losses.detection` needs a source whose use is `boxes`")

    def _sample_source(
        self, rng: np.random.Generator, uses: Collection[str]
    ) -> tuple[Source, ScenePool]:
        sources = self.recipe.sources
        weights = np.array([source.share * (source.use in uses) for source in sources])
        index = rng.choice(len(weights), p=weights / weights.sum())
        return sources[index], self.training_pools[index]

    def _create_duplicate(
        self, batch_index: int, index: int, sample: Sample
    ) -> tuple[Sample, Sample]:
        """Return (`sample` through another camera, that camera's occlusion mask)."""
        rng = np.random.default_rng([self.recipe.seed, batch_index, index, 1])
        pair = HazyPair(*(sample[name].transpose(1, 2, 0) for name in HazyPair._fields))
        pair, occlusion = rgb_samples.simulate_camera(pair, rgb_samples.DUPLICATE_EFFECTS, rng)
        if np.array_equal(sample["hazy"], sample["target"]):
            pair = pair._replace(target=pair.hazy)
        labels = {name: sample[name].item() for name in ("is_hazy", "has_pseudo_target", "weight")}
        return pack_rgb_sample(pair, **labels), {"duplicate_occlusion": occlusion[None]}

    def _create_refinement_sample(self, batch_index: int, index: int) -> tuple[Sample, Sample]:
        """Return (a sample with a true target, a crop of it at the refiner's resolution)."""
        rng = np.random.default_rng([self.recipe.seed, batch_index, index, 2])
        size, crop_size = self.recipe.refinement.size, self.recipe.refinement.crop
        source, pool = self._sample_source(rng, TRUE_TARGET_USES)
        sample = create_sample(self.recipe, source, pool, rng, size=size)
        top, left = rng.integers(0, size - crop_size + 1, 2)
        bottom, right = top + crop_size, left + crop_size
        fields = {"refinement_window": np.array([left, top, right, bottom], np.float32) / size}
        for name in ("hazy", "target"):
            fields[f"refinement_{name}"] = sample[name][:, top:bottom, left:right]
            planes = [cv2.resize(plane, (self.recipe.patch,) * 2) for plane in sample[name]]
            sample[name] = np.stack(planes)
        return sample, fields

    def _create_detection_sample(self, batch_index: int, index: int) -> tuple[Sample, Sample]:
        """Return (a sample from a `boxes` source, a crop of it with its boxes)."""
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, batch_index, index + 1])
        source, pool = self._sample_source(rng, ("boxes",))
        scene = scenes.sample_readable_scene(pool.scenes, rng)
        overrides = {"smallest_crop": _DETECTION_MIN_CROP, "vertical_flips": 0}
        view = View(recipe.patch, recipe.augmentation.model_copy(update=overrides), rng)
        pair, fields = rgb_samples.create_detection_sample(
            scene, self.boxes[scene], source, view, recipe.detection, rng
        )
        return pack_rgb_sample(pair, 1.0, not source.simulated, source.weight), fields
