"""Detection of metadata that an input file has and its output lacks."""
