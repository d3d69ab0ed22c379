# The shipped model for the colour polarization sensor. Source directories are relative to --data.
# It contains an RGB model, with its refiner: pass --start-from rgb.
network:
  camera: imx250myr
  head: fused
  widths: [16, 32, 48, 64]
  finest_saca: false
  smooth_shuffle: true
  transmission: true
patch: 128
batch: 8
steps: 21000
seed: 2
validate_every: 4000
frozen_share: 1
optimiser:
  {name: muon, rate: 0.0015, betas: [0.9, 0.99], weight_decay: 0.03, warmup_steps: 100, decay_share: 0.9}
losses: {l1: 1, rmse: 1.5, ripple: 0.4, physics: 0.25, transmission: 0.15, hazy: 0.05, false_alarm: 3}
augmentation: {smallest_crop: 0.6}
sources:
  - {folder: clear/camvid, use: fog, share: 46, linear: 0.2, credit: "CamVid: Brostow, Fauqueur and Cipolla, 2009"}
  - {folder: clear/carla, use: fog, share: 12, linear: 0.95, credit: "CARLARain, in CARLA: Dosovitskiy et al., 2017"}
  - {folder: clear/nyu, use: fog, share: 8, linear: 0.9, credit: "NYU Depth v2: Silberman et al., 2012"}
  - {folder: clear/kitti, use: fog, share: 5, linear: 0.6, credit: "KITTI: Geiger, Lenz and Urtasun, 2012"}
  - {folder: clear/bdd100k_more, use: fog, share: 7, linear: 0.8, credit: "BDD100K: Yu et al., 2020"}
  - {folder: clear/bsds500, use: fog, share: 3, linear: 0.8, credit: "BSDS500: Arbelaez et al., 2011"}
  - {folder: pairs/sots_outdoor, use: rehaze, share: 14, linear: 0.7, credit: "RESIDE: Li et al., 2019"}
  - {folder: clear/camvid, use: clear, share: 2.5, linear: 0.8}
  - {folder: clear/kitti, use: clear, share: 1, linear: 0.9}
  - {folder: clear/bdd100k_more, use: clear, share: 4, linear: 0.9}
  - {folder: clear/bsds500, use: clear, share: 2, linear: 0.9}
  - {folder: clear/nyu, use: clear, share: 1, linear: 0.9}
  - {folder: pairs/sots_outdoor/clear, use: clear, share: 2.5, linear: 1}
  - {folder: clear/skies, use: clear, share: 0.5, linear: 1, credit: "Skies: Ajayi, 2018, and the web"}
  - {use: blank, share: 0.7}
card:
  licence: non-commercial
  terms: >-
    Most of the clear images behind its simulated haze are for non-commercial research only, so
    treat the weights as for non-commercial research too. For a product, train on your own images.
  known_failures:
    - No real hazy capture with a clear reference exists to score it on.
    - Haze is estimated on a 64x64 grid, so a faint halo can appear around objects finer than that.
    - Where the airlight is barely polarized, as in most thick fog, it is the RGB model, with that model's failures.
    - Lens flare and an unstated black level can pass for thin haze, and shadows deepen.
    - A saturated sky hides the airlight. A frame that is nearly saturated can come out far too dark.
