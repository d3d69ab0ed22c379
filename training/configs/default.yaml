# The default RGB model. Source directories are relative to --data. Pass an RGB model as
# --start-from, and the run of `target` as --set target_model=RUN.
network:
  head: maps
  widths: [16, 32, 48, 64]
  finest_saca: false
  smooth_shuffle: true
  transmission: true
  refiner_widths: [16, 24, 32, 48]
  highlight_slope: 0.45
patch: 256
batch: 4
steps: 10000
validate_every: 100000
frozen_share: 1
optimiser:
  {name: muon, rate: 0.0006, betas: [0.9, 0.99], weight_decay: 0.01, warmup_steps: 30, decay_share: 0.75}
losses:
  l1: 0.6
  rmse: 1.4
  ripple: 0.9
  colour: 0.5
  real_fog: 0.12
  detection: 45
  refinement: 0.06
  residual: 0.12
  glow: 0.25
  transmission: 0.7
  hazy: 0.1
  false_alarm: 1.5
  stride: 2
detection: {batch: 4, crop: [224, 160]}
refinement: {batch: 1, rate_factor: 3.3}
augmentation: {vertical_flips: 0.03, smallest_crop: 0.45}
sources:
  - {folder: boxes/rtts, use: boxes, share: 80, thickened: 0.15, credit: "RESIDE RTTS: Li et al., 2019"}
  - {folder: boxes/dawn_sand, use: boxes, share: 11, thickened: 0.3, credit: "DAWN: Kenk and Hassaballah, 2020"}
  - {folder: boxes/dawn_rain, use: boxes, share: 6, thickened: 0.65, credit: "DAWN: Kenk and Hassaballah, 2020"}
  - {folder: boxes/dawn_snow, use: boxes, share: 3, thickened: 0.9, credit: "DAWN: Kenk and Hassaballah, 2020"}
  - {folder: pairs/dense_haze, use: pairs, share: 6, plain: 0.2, credit: "Dense-Haze: Ancuti, Ancuti, Sbert and Timofte, 2019"}
  - {folder: pairs/o_haze, use: pairs, share: 4, plain: 0.2, credit: "O-HAZE: Ancuti, Ancuti, Timofte and De Vleeschouwer, 2018"}
  - {folder: pairs/i_haze, use: pairs, share: 3, plain: 0.2, credit: "I-HAZE: Ancuti, Ancuti, Timofte and De Vleeschouwer, 2018"}
  - {folder: pairs/dense_haze, use: transfer, share: 4}
  - {folder: pairs/dense_haze, use: transfer, share: 3, onto: [clear/bsds500, pairs/i_haze/clear, pairs/o_haze/clear]}
  - {folder: pairs/o_haze, use: transfer, share: 1.5}
  - {folder: pairs/i_haze, use: transfer, share: 1.5}
  - {folder: pairs/i_haze, use: transfer, share: 1.5, onto: [clear/nyu]}
  - {folder: pairs/sots_outdoor, use: pairs, share: 12, plain: 0.6, credit: "RESIDE: Li et al., 2019"}
  - {folder: pairs/sots_outdoor, use: rehaze, share: 3, plain: 0.3}
  - {folder: pairs/sots_indoor, use: pairs, share: 3, weight: 1.5, plain: 0.5, credit: "RESIDE: Li et al., 2019"}
  - {folder: pairs/sots_indoor, use: rehaze, share: 2, plain: 0.4}
  - {folder: clear/nyu, use: rehaze, share: 26, weight: 1.5, plain: 0.65, credit: "NYU Depth v2: Silberman et al., 2012"}
  - {folder: clear/camvid, use: fog, share: 1.5, credit: "CamVid: Brostow, Fauqueur and Cipolla, 2009"}
  - {folder: clear/bdd100k_more, use: fog, share: 3, credit: "BDD100K: Yu et al., 2020"}
  - {folder: open/open_images, use: fog, share: 5, credit: "Open Images: Kuznetsova et al., 2020", licence: "Images CC BY 2.0, boxes CC BY 4.0"}
  - folder: fog/more
    use: unpaired
    share: 3
    weight: 6
    thickened: 0.1
    credit: Hazy photographs from the web, rights unknown
    # Model-labelled: haze at night.
    only: [
      "0013", "0014", "0030", "0040", "0046", "0049", "0050", "0057", "0060", "0061", "0081",
      "0082", "0083", "0092", "0103", "0116", "0128", "0139", "0143", "0149", "0150", "0156",
      "0159", "0185", "0189", "0195", "0203", "0216", "0221", "0222", "0231", "0237", "0242",
      "0244", "0247", "0255", "0293", "0294", "0295", "0296", "0297", "0298", "0299", "0303",
      "0304", "0305", "0308", "0345", "0355",
    ]
  - {folder: fog/night, use: unpaired, share: 0.8, weight: 6, thickened: 0.1, credit: "Night haze: Zhang et al., 2017"}
  - {folder: clear/camvid, use: clear, share: 1.5}
  - {folder: clear/kitti, use: clear, share: 0.5, credit: "KITTI: Geiger, Lenz and Urtasun, 2012"}
  - {folder: clear/bdd100k, use: clear, share: 2.5, plain: 0.3, credit: "BDD100K: Yu et al., 2020"}
  - {folder: clear/bdd100k_more, use: clear, share: 7.5, plain: 0.3}
  - {folder: clear/bsds500, use: clear, share: 1.5, credit: "BSDS500: Arbelaez et al., 2011"}
  - {folder: open/open_images, use: clear, share: 5}
  - {folder: clear/nyu, use: clear, share: 2, plain: 0.3}
  - {folder: clear/skies, use: clear, share: 1, credit: "Skies: Ajayi, 2018, and the web"}
  - folder: pairs/sots_outdoor/clear
    use: clear
    share: 2.5
    # Model-labelled: these references were taken in real haze.
    skip: [
      "0011", "0014", "0021", "0023", "0036", "0045", "0047", "0056", "0072", "0093", "0102",
      "0104", "0110", "0112", "0117", "0119", "0120", "0131", "0151", "0153", "0160", "0163",
      "0167", "0185", "0188", "0222", "0226", "0238", "0253", "0267", "0269", "0273", "0280",
      "0286", "0290", "0291", "0294", "0300", "0305", "0307", "0308", "0317", "0325", "0332",
      "0335", "0337", "0345", "0382", "0393", "0397", "0399", "0404", "0405", "0406", "0413",
      "1006", "1020", "1022", "1027", "1037", "1060", "1743", "1760", "1778", "1834", "1849",
      "1855", "1861", "1878", "1926", "1927", "1940", "1944", "1947", "1954", "1984",
    ]
  - {folder: pairs/dense_haze/clear, use: clear, share: 0.4}
  - {use: blank, share: 3, plain: 0.3}
card:
  licence: non-commercial
  terms: >-
    Most of its training data is for non-commercial research only, and few of the copies carry a
    licence, so treat the weights as for non-commercial research too. For a product, adapt the
    `open` model.
  known_failures:
    - In dense smoke, where the camera records almost nothing, the image comes out blotchy, with false colour.
    - Pale or soft clear scenes, and sun on a dirty windscreen, can pass for thin haze, and gain contrast.
    - Very thin haze is sometimes left unchanged, and far objects that the fog has hidden stay hidden.
    - In fog, confident false detections rise along with the true ones. Their fraction can double.
    - Noise and JPEG blocks in fog are amplified with the scene, up to `max_gain`.
    - At night some glow stays around lamps, and can take a green tint.
    - Fog in a frame whose mean is under about 50 can pass for a clear night, and be left unchanged.
    - A thick sandstorm keeps part of its cast.
    - Rain and snow gain little. Mud on the lens raises the haze level, but is not removed.
