"""Running the pipeline on files and bags."""
