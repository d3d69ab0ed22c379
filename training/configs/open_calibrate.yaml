# After `open_tune`: a short run with more clear frames, which restores the haze level of dim clear
# nights.
extends: open_tune
steps: 400
batch: 7
optimiser: {rate: 0.0005, decay_share: 0.95}
losses: {detection: 500, jitter: 10, transmission: 3, hazy: 0.5, colour: 2.5}
detection: {batch: 3}
