"""The `cpu` back end."""
