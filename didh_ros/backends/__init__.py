"""The ways to run the frame graph. Each loads its own runtime only when it is chosen."""
