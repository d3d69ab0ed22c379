"""The steps before and after a network. They belong to the package, not to a model."""
