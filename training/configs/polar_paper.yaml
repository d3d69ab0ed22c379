# Zhou et al., NeurIPS 2021: wide, at the mosaic's full size, with 2 L1 + L2 on every output.
# docs/training.md lists where it still differs.
network: {camera: imx250myr, head: picture, widths: [64, 128, 256, 512], key_grid: 8, haze_gate: false}
patch: 128
batch: 2
steps: 100000
stages_apart: 0.5
optimiser: {name: adam, rate: 0.0005, betas: [0.5, 0.999]}
losses: {l1: 2, l2: 1, physics: 1, hazy: 0}
augmentation: {smallest_crop: 0.6, camera: false}
sources:
  - {folder: clear/camvid, use: fog, linear: 0, credit: "CamVid: Brostow, Fauqueur and Cipolla, 2009"}
card:
  licence: non-commercial
  terms: CamVid is research data, so treat the weights as for non-commercial research only.
