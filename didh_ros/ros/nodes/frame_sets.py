"""Processing of frame sets: one camera's frame, or a rig's synchronized frames."""

from __future__ import annotations

from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.pipeline import dehaze_synchronized_frames
from didh_ros.ros.nodes.camera_handler import ReceivedFrame
from didh_ros.ros.nodes.health import WARN

FrameSet = list[ReceivedFrame]


def needs_processing(frame_set: FrameSet) -> bool:
    """Return whether any frame has a subscriber, or is needed to update visibility."""
    return any(
        frame.has_subscribers or frame.camera.pipeline.is_inference_due(frame.time)
        for frame in frame_set
    )


def merge_frame_sets(pending: list[FrameSet], newer: list[FrameSet]) -> list[FrameSet]:
    """Concatenate the sets, keeping only each camera's newest frame. Count the others as dropped.

    A frame never displaces another camera's, so a fast camera cannot starve a slow one.
    """
    frames = [frame for frame_set in pending + newer for frame in frame_set]
    newest = {frame.camera: frame for frame in frames}
    for frame in frames:
        if frame is not newest[frame.camera] and frame.has_subscribers:
            frame.camera.health.record_dropped()
    remaining = (
        [frame for frame in frame_set if frame is newest[frame.camera]]
        for frame_set in pending + newer
    )
    return list(filter(None, remaining))


def process_frame_set(frame_set: FrameSet, compensator: ExposureCompensator) -> None:
    """Dehaze and publish the valid frames of `frame_set`. A bad frame affects only its camera."""
    decoded = [
        (context, frame) for frame in frame_set if (context := frame.camera.create_context(frame))
    ]
    if len(decoded) > 1 and any(frame.has_subscribers for _, frame in decoded):
        try:
            dehaze_synchronized_frames([context for context, _ in decoded], compensator)
        except Exception as error:  # `publish_frame` retries each, and reports the one that fails.
            for _, frame in decoded:
                frame.camera.health.record_problem(f"a set was dehazed separately: {error}", WARN)
    for context, frame in decoded:
        frame.camera.publish_frame(context, frame)
