"""A detector from the Hugging Face hub, such as DETR."""

from __future__ import annotations

import os
from typing import Any

import cv2

from didh_ros.detection.base import Detection
from didh_ros.imaging.arrays import Array

_SIZE = (960, 544)


class HubDetector:
    """Downloads the model on first use. Images are resized to 960x544."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            import torch
            from transformers import AutoImageProcessor, AutoModelForObjectDetection

            self._processor = AutoImageProcessor.from_pretrained(name)
            model = AutoModelForObjectDetection.from_pretrained(name)
        except ImportError as error:
            raise ImportError(f"{error}: install didh_ros with its [detector] extra") from error
        self._model: Any = model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._model.requires_grad_(False)

    def __call__(self, image: Array) -> list[Detection]:
        interpolation = cv2.INTER_AREA if image.shape[1] > _SIZE[0] else cv2.INTER_LINEAR
        resized = cv2.resize(image, _SIZE, interpolation=interpolation)
        inputs = self._processor(resized, do_resize=False, return_tensors="pt")
        [result] = self._processor.post_process_object_detection(
            self._model(**inputs.to(self._model.device)), 0.0, [image.shape[:2]]
        )
        parts = (result[name].tolist() for name in ("boxes", "scores", "labels"))
        return [
            Detection(tuple(box), score, self._model.config.id2label[label])
            for box, score, label in zip(*parts, strict=True)
        ]
