"""A pipeline without a network, for tests of file handling. Compiling a network takes a second."""

from types import SimpleNamespace

import pytest

from didh_ros.cli import dehaze
from didh_ros.imaging.resizing import compute_output_size, resize_image


class IdentityPipeline:
    """Returns each uint8 frame unchanged, except for `output_width`."""

    def __init__(self, config):
        self.config = config
        self.processor = SimpleNamespace(model=SimpleNamespace(sensor=config.sensor))

    def dehaze_frame(self, frame, stamp, deep=False):
        size = compute_output_size(frame.pixels.shape[1::-1], self.config.output_width)
        return SimpleNamespace(image=resize_image(frame.pixels, size))

    def close(self):
        pass


@pytest.fixture
def identity_pipeline(monkeypatch):
    monkeypatch.setattr(dehaze, "Pipeline", IdentityPipeline)
