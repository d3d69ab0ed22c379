"""TensorRT for RTX under TensorRT's name: the same Python API, and it builds without a GPU."""

from tensorrt_rtx import *  # noqa: F403
