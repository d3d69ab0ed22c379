# Distils an RGB model, passed as --start-from, into a lighter network. Its refiner is kept frozen.
# Its outputs are the only targets, so a source's use only determines the haze in its images.
extends: default
network: {pointwise_decoder: true}
# With these frozen, the haze probability stays exactly the starting model's.
kept_parts: [generator.encoder, generator.skips, hazy]
batch: 8
steps: 12000
validate_every: 12000
optimiser: {rate: 0.002, weight_decay: 0, decay_share: 0.95}
losses:
  imitation: 1
  l1: 0
  rmse: 0
  ripple: 0
  colour: 0
  detection: 0
  transmission: 0
  glow: 0
  hazy: 0
  stride: 16
sources:
  - {folder: boxes/rtts, use: unpaired, share: 40, plain: 0.3, credit: "RESIDE RTTS: Li et al., 2019"}
  - {folder: boxes/dawn_sand, use: unpaired, share: 10, plain: 0.1, credit: "DAWN: Kenk and Hassaballah, 2020"}
  - {folder: boxes/dawn_rain, use: unpaired, share: 6, thickened: 0.6}
  - {folder: boxes/dawn_snow, use: unpaired, share: 4, thickened: 0.7}
  - {folder: fog/more, use: unpaired, share: 10, plain: 0.2}
  - {folder: fog/web, use: unpaired, share: 5, plain: 0.2, credit: "Hazy photographs from the web, rights unknown"}
  - {folder: fog/night, use: unpaired, share: 1, credit: "Night haze: Zhang et al., 2017"}
  - {folder: fog/smoke, use: unpaired, share: 0.3, credit: "Smoke: Jin et al., 2022"}
  - {folder: pairs/dense_haze, use: pairs, share: 3, plain: 0.2, credit: "Dense-Haze: Ancuti, Ancuti, Sbert and Timofte, 2019"}
  - {folder: pairs/o_haze, use: pairs, share: 3, plain: 0.2, credit: "O-HAZE: Ancuti, Ancuti, Timofte and De Vleeschouwer, 2018"}
  - {folder: pairs/i_haze, use: pairs, share: 2, plain: 0.2, credit: "I-HAZE: Ancuti, Ancuti, Timofte and De Vleeschouwer, 2018"}
  - {folder: pairs/dense_haze, use: transfer, share: 2, onto: [clear/bsds500, pairs/i_haze/clear, pairs/o_haze/clear]}
  - {folder: pairs/o_haze, use: transfer, share: 2}
  - {folder: pairs/i_haze, use: transfer, share: 2, onto: [clear/nyu]}
  - {folder: pairs/sots_outdoor, use: pairs, share: 11, plain: 0.6, credit: "RESIDE: Li et al., 2019"}
  - {folder: pairs/sots_outdoor, use: rehaze, share: 5, plain: 0.3}
  - {folder: pairs/sots_indoor, use: pairs, share: 3, plain: 0.5}
  - {folder: pairs/sots_indoor, use: rehaze, share: 2, plain: 0.4}
  - {folder: clear/nyu, use: rehaze, share: 15, plain: 0.6, credit: "NYU Depth v2: Silberman et al., 2012"}
  - {folder: clear/camvid, use: fog, share: 2, credit: "CamVid: Brostow, Fauqueur and Cipolla, 2009"}
  - {folder: clear/kitti, use: fog, share: 1, credit: "KITTI: Geiger, Lenz and Urtasun, 2012"}
  - {folder: clear/bdd100k_more, use: fog, share: 4, credit: "BDD100K: Yu et al., 2020"}
  - {folder: clear/bsds500, use: fog, share: 2, credit: "BSDS500: Arbelaez et al., 2011"}
  - {folder: clear/camvid, use: clear, share: 1}
  - {folder: clear/bdd100k, use: clear, share: 1.5, plain: 0.3}
  - {folder: clear/bdd100k_more, use: clear, share: 4, plain: 0.3}
  - {folder: clear/bsds500, use: clear, share: 2}
  - {folder: clear/nyu, use: clear, share: 1, plain: 0.3}
  - {folder: clear/skies, use: clear, share: 0.3, credit: "Skies: Ajayi, 2018, and the web"}
  - {folder: pairs/sots_outdoor/clear, use: clear, share: 1.5}
  - {use: blank, share: 1.5, plain: 0.3}
