"""Training for didh_ros. Run from a checkout: `python -m training --help`."""
