"""Fine-tunes a model on recordings, through a detector: `python -m training adapt`."""
