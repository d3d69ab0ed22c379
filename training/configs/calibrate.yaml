# After `tune`: a short run with more references and clear frames, which restores PSNR and the haze
# level of dim clear nights.
extends: tune
steps: 640
batch: 14
optimiser: {rate: 0.0004, warmup_steps: 10}
losses: {l1: 1.8, rmse: 4.2, real_fog: 0.01, jitter: 3, transmission: 2.5, hazy: 0.2}
detection: {batch: 4}
refinement: {detection_fraction: 0.25}
