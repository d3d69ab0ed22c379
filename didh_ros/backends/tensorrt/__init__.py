"""The `tensorrt` back end."""
