# After `distil`: a short fine-tuning on the true references. Pass no --detector, so that the
# starting model's output is the target on fog, and its refiner is frozen.
extends: default
kept_parts: [generator.encoder, generator.skips, hazy]
batch: 8
steps: 2000
validate_every: 2000
seed: 1
optimiser: {rate: 0.0005, weight_decay: 0, decay_share: 0.95}
