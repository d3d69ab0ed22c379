"""Detectors in PyTorch, so that a loss on their boxes has a gradient with respect to the image."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros import detection
from didh_ros.detection import formats
from didh_ros.detection.graph_editing import extract_yolox_network
from didh_ros.detection.normalization import check_yolox_normalization
from didh_ros.detection.onnx_file import DetectorFile, read_detector_file
from didh_ros.detection.ultralytics_graph import extract_ultralytics_network
from didh_ros.networks.onnx_module import OnnxModule

Candidates = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps N x 3 x H x W RGB from 0 to 1 to the boxes before NMS (N x A x 4) and scores (N x A)."""

_PROBE_SHAPE = (2, 3, 64, 128)


def load_candidates(
    name: str, labels: Collection[str], device: torch.device, class_names: Sequence[str] = ()
) -> Candidates:
    """Load the detector `name` on `device`. A box's score is its best among the classes `labels`.

    `name` is an ONNX file of YOLOX or of an anchor-free Ultralytics YOLO, whose class names
    `class_names` replace, or a factory whose detector has a `candidates` method. Raises ValueError
    for any other detector, or if the file has none of `labels`.
    """
    if detection.is_onnx(name):
        module = _build_module(read_detector_file(Path(name).expanduser(), class_names), labels)
        return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if ":" in name and hasattr(detector := detection.call_factory(name), "candidates"):
        return detector.candidates
    raise ValueError(
        f"cannot train through {name!r}: give FILE.onnx, or FILE.py:FACTORY whose detector has "
        "a `candidates` method"
    )


class _YoloxCandidates(nn.Module):
    def __init__(self, file: DetectorFile, class_indices: list[int]) -> None:
        super().__init__()
        self.network = OnnxModule(extract_yolox_network(file.model).graph)
        self.preprocessing = file.format.preprocessing
        self.columns = [*range(5), *(5 + index for index in class_indices)]
        check_yolox_normalization(
            file, lambda pixels: self.network(torch.from_numpy(pixels)[None])[0].numpy()
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = _preprocess_images(images, self.preprocessing, formats.STRIDES[-1])
        output = self.network(pixels)[..., self.columns].float()
        height, width = pixels.shape[2:]
        anchors = torch.from_numpy(formats.generate_anchors(height, width)).to(output.device)
        boxes = torch.cat(formats.decode_yolox_boxes(output, anchors), dim=2)
        return boxes, output[..., 4] * output[..., 5:].amax(2)


class _UltralyticsCandidates(nn.Module):
    def __init__(self, file: DetectorFile, class_indices: list[int]) -> None:
        super().__init__()
        self.network = OnnxModule(extract_ultralytics_network(file.model).graph)
        self.preprocessing, self.class_indices = file.format.preprocessing, class_indices
        try:
            maps = self.network(torch.zeros(_PROBE_SHAPE))
        except RuntimeError as error:
            raise _build_training_error(file, f"it cannot be resized ({error})") from error
        self.map_indices: dict[int, list[int]] = {}  # By stride: the box map, then the class map.
        for index, head_map in enumerate(maps):
            self.map_indices.setdefault(_PROBE_SHAPE[-1] // head_map.shape[-1], []).append(index)
        if any(
            len(pair) != 2
            or maps[pair[0]].shape[1] % 4
            or maps[pair[1]].shape[1] != len(file.labels)
            for pair in self.map_indices.values()
        ):
            reason = f"its head lacks a box map and {len(file.labels)} class maps for each stride"
            raise _build_training_error(file, reason)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        strides = tuple(self.map_indices)
        pixels = _preprocess_images(images, self.preprocessing, max(strides))
        maps, pairs = self.network(pixels), self.map_indices.values()
        distances = torch.cat([maps[index].flatten(2) for index, _ in pairs], 2).float()
        logits = torch.cat([maps[index][:, self.class_indices].flatten(2) for _, index in pairs], 2)
        if distances.shape[1] > 4:  # Each side has a distribution over whole cells.
            probabilities = distances.unflatten(1, (4, -1)).softmax(2)
            bins = torch.arange(probabilities.shape[2], device=pixels.device)
            distances = (probabilities * bins[:, None]).sum(2)
        height, width = pixels.shape[2:]
        anchors = torch.from_numpy(formats.generate_anchors(height, width, strides))
        cells, cell_sizes = anchors.to(pixels.device).split(2, dim=1)
        top_left, bottom_right = distances.mT.split(2, dim=2)
        boxes = torch.cat([cells + 0.5 - top_left, cells + 0.5 + bottom_right], 2) * cell_sizes
        return boxes, logits.float().amax(1).sigmoid()


def _build_module(file: DetectorFile, labels: Collection[str]) -> nn.Module:
    class_indices = [index for index, label in enumerate(file.labels) if label in labels]
    if not class_indices:
        raise ValueError(f"{file.path} has none of the classes {', '.join(labels)}")
    file.check_not_fused()
    if file.is_yolox:
        return _YoloxCandidates(file, class_indices)
    if file.format in (formats.ULTRALYTICS, formats.ULTRALYTICS_END_TO_END):
        return _UltralyticsCandidates(file, class_indices)
    raise _build_training_error(file, f"its format is {file.format.name}")


def _build_training_error(file: DetectorFile, reason: str) -> ValueError:
    return ValueError(
        f"cannot train through {file.path}: {reason}. Give a YOLOX or an anchor-free Ultralytics "
        "YOLO, or FILE.py:FACTORY whose detector has a `candidates` method"
    )


def _preprocess_images(images: Tensor, preprocessing: formats.Preprocessing, stride: int) -> Tensor:
    """Convert `images` to the detector's input, padded at the right and bottom to `stride`."""
    height, width = images.shape[2:]
    pixels = F.pad(
        (images.flip(1) if preprocessing.is_bgr else images) * preprocessing.max_value,
        (0, -width % stride, 0, -height % stride),
        value=formats.PADDING_VALUE * preprocessing.max_value / 255,
    )
    return pixels.contiguous(memory_format=torch.channels_last)
