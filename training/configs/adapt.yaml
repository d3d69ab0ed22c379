# What `python -m training adapt` runs, on the frames that it selects.
extends: tune
steps: 800
anchored: true
validation_share: 0
optimiser: {rate: 0.0005, weight_decay: 0, warmup_steps: 20, decay_share: 0.7}
batch: 8
# `refinement` and `residual` hold the refiner to the starting model's residual.
losses: {refinement: 2.8, residual: 0.4}
detection: {batch: 4}
refinement: {detection_fraction: 0.5, rate_factor: 3.3}
sources:
  - {folder: fog/train, use: boxes, thickened: 0.3}
  - {folder: fog/train, use: unpaired, share: 3, weight: 2}
  - {folder: clear/train, use: fog, share: 2, weight: 8}
  - {folder: clear/train, use: clear, share: 3, plain: 0.3}
  - {use: blank, share: 0.4, plain: 0.3}
card:
  licence: commercial  # A more restrictive starting model overrides this.
  terms: >-
    It was adapted to its owner's recordings through their detector. The terms of both apply to the
    weights, with those of its starting model (see its README.md).
  known_failures:
    - It was scored only on the recordings that it was adapted to. The failures of the starting model may remain.
