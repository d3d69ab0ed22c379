"""`polar_node` as a process, through real topics."""

import numpy as np

from didh_ros.io.messages.decoding import decode_image
from tests.synthetic_images import make_hazy_mosaic


def test_weakly_polarized_mosaic_is_dehazed_with_a_warning(ros):
    ros.start_node("polar_node", backend="cpu")
    mosaic = make_hazy_mosaic(airlight_dolp=0.01)[0]
    # A real sensor's two diagonals differ by as much as fog's polarization.
    imbalance = 1 + 0.02 * (np.indices(mosaic.shape).sum(0) % 2)
    message = ros.make_message(np.rint(mosaic * imbalance).astype(np.uint8), "mono8")
    camera, images = ros.create_camera(), ros.subscribe_queue()
    assert decode_image(ros.send_and_receive(camera, message, images)).pixels.shape == mosaic.shape
    dolp = ros.send_and_receive(camera, message, ros.subscribe_queue("polarization/dolp"))
    assert (dolp.encoding, dolp.width) == ("32FC1", 320)
    report = ros.wait_for_status(
        lambda r: "too weak" in r["message"] and int(r["frames_published"]) > 3,
        lambda: ros.send_message(camera, message),
    )
    assert (report["level"], "dehaze_node" in report["message"]) == (1, False)
