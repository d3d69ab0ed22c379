# Raises the detector's weight on the maps, which `fast` needs, and removes flicker. Pass the run of
# `default` as --start-from, and the same target_model.
extends: default
steps: 3400
optimiser: {rate: 0.001, decay_share: 0.95}
losses:
  l1: 1.0
  rmse: 2.3
  real_fog: 0.02
  real_fog_l2: 0.5
  detection: 160
  jitter: 4
  refinement: 0.15
  residual: 0.07
detection: {batch: 6}
refinement: {detection_fraction: 0.17, rate_factor: 0.5}
