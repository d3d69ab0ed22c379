# As `tune`, for the `open` model's maps alone. Pass the run of `open` as --start-from.
extends: open
steps: 2900
batch: 2
optimiser: {rate: 0.0008}
losses: {detection: 700, jitter: 6, hazy: 0.2, colour: 1}
detection: {batch: 6}
refinement: {batch: 0, detection_fraction: 0}
