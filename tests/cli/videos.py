"""Writes and inspects small videos with PyAV alone, independently of the package's reader."""

from fractions import Fraction

import av
import numpy as np

from tests.synthetic_images import make_hazy_image

RATE = 25


def encode_video(
    path,
    frame_count=25,
    frame=None,
    *,
    start_seconds=0,
    encoder="libx264",
    options=None,
    pixel_format="yuv420p",
    audio_codec=None,
    container_format=None,
    **codec_attributes,
):
    """Write `frame` repeatedly at `RATE`. `audio_codec` adds a tone of the same duration."""
    frame = frame or av.VideoFrame.from_ndarray(make_hazy_image(96, 64), "rgb24")
    frame = frame.reformat(format=pixel_format)
    with av.open(path, "w", format=container_format) as container:
        stream = container.add_stream(encoder, RATE, options or {})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, pixel_format
        for name, value in codec_attributes.items():
            setattr(codec, name, value)
        audio = audio_codec and container.add_stream(audio_codec, 16_000, layout="mono")
        samples = np.sin(np.arange(640, dtype="f4") * np.pi / 16)[None] / 2
        for index in range(start_seconds * RATE, start_seconds * RATE + frame_count):
            frame.pts, frame.time_base = index, Fraction(1, RATE)
            container.mux(stream.encode(frame))
            if audio:
                tone = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
                tone.sample_rate, tone.pts, tone.time_base = (
                    16_000,
                    index * 640,
                    Fraction(1, 16_000),
                )
                container.mux(audio.encode(tone))
        for open_stream in container.streams:
            container.mux(open_stream.encode(None))
    return path


def concatenate_files(destination, *paths):
    destination.write_bytes(b"".join(path.read_bytes() for path in paths))
    return destination


def decode_frames(path, stream_type="video"):
    with av.open(path) as container:
        return list(container.decode(**{stream_type: 0}))


def get_intervals(path):
    return np.diff([frame.time for frame in decode_frames(path)])
