"""The `torch` back end."""
