"""The PyTorch definitions. Only training and the `torch` back end import this package."""
