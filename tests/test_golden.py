import pytest

from didh_ros.imaging.frames import Frame
from didh_ros.io.messages.decoding import decode_image
from didh_ros.io.messages.encoding import build_image_fields
from tests import golden
from tests.bags.recordings import read_bag, record_bag

pytestmark = pytest.mark.parametrize("camera", golden.ENCODINGS)


def test_python_api_matches_golden_output(camera):
    golden.assert_matches(camera, *golden.run_python_api(camera))


def test_bag_matches_golden_output(camera, didh, tmp_path):
    def make_images(index):
        fields = build_image_fields(Frame(golden.make_frame(camera, index)))
        return {"/a/image_raw": fields | {"encoding": golden.ENCODINGS[camera]}}

    bag = record_bag(tmp_path, images=make_images, frames=range(golden.FRAME_COUNT))
    didh("dehaze", bag, "out", "--backend", "cpu")
    stored = read_bag(tmp_path / "out")[1]
    image, haze = stored["/a/dehazed/image"][-1], stored["/a/dehazed/haze"][-1]
    golden.assert_matches(camera, decode_image(image).pixels, haze.data)
