# Shyam, Yoon and Kim, AAAI 2021: the full-size generator, on synthetic and real pairs together.
# docs/training.md lists where it still differs. NTIRE-18 is the paper's blind set, so it is left out.
network: {head: picture, widths: [64, 128, 256, 512], key_grid: 8, residual: false, haze_gate: false}
patch: 512
batch: 4
steps: 100000
optimiser: {name: adam, rate: 0.0001, discriminator_rate: 0.0003, betas: [0.5, 0.9]}
losses: {l1: 1, ssim: 1, tiled_ssim: false, perceptual: 1, hazy: 0, adversarial: {low: 0.5, high: 0.5}}
augmentation: {glda: 0.5, glda_patch: 50, horizontal_flips: true, vertical_flips: 0.5, camera: false}
sources:
  - {folder: pairs/dense_haze, use: pairs, credit: "Dense-Haze: Ancuti, Ancuti, Sbert and Timofte, 2019"}
  - {folder: pairs/sots_outdoor, use: pairs, credit: "RESIDE: Li et al., 2019"}
  - {folder: pairs/sots_indoor, use: pairs}
card:
  licence: non-commercial
  terms: Its training data is for research, so treat the weights as for non-commercial research only.
