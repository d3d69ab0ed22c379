"""Components of the video reader (`io.videos`) and writer (`io.video_writer`).

PyAV is imported inside functions, so that image processing does not load FFmpeg.
"""
