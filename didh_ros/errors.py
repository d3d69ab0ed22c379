"""What can go wrong. Each message names the cause and, where there is one, the remedy."""


class FrameError(ValueError):
    """A frame or a file that cannot be dehazed."""


class ModelError(RuntimeError):
    """A model that is missing, damaged or meant for another camera."""


class BackendError(RuntimeError):
    """A back end that cannot run here, or that failed on a frame."""
