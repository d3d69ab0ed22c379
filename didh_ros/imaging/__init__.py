"""Sensor definitions and image processing, using only numpy and OpenCV."""
