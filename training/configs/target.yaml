# The model whose output is `default`'s target on real fog. It sees only simulated fog, whose true
# targets have real blacks and no added glare. Pass an RGB model as --start-from.
extends: default
batch: 40
steps: 570
optimiser: {rate: 0.002, weight_decay: 0, decay_share: 0.85}
losses: {detection: 0, refinement: 0, residual: 0, ripple: 1.5, colour: 0.8, transmission: 0.3}
refinement: {batch: 0}
sources:
  - {folder: open/open_images, use: fog, share: 50, credit: "Open Images: Kuznetsova et al., 2020", licence: "Images CC BY 2.0, boxes CC BY 4.0"}
  - {folder: clear/bdd100k_more, use: fog, share: 18, credit: "BDD100K: Yu et al., 2020"}
  - {folder: clear/camvid, use: fog, share: 12, credit: "CamVid: Brostow, Fauqueur and Cipolla, 2009"}
  - {folder: clear/kitti, use: fog, share: 3, credit: "KITTI: Geiger, Lenz and Urtasun, 2012"}
  - {folder: clear/carla, use: fog, share: 4, credit: "CARLARain, in CARLA: Dosovitskiy et al., 2017", licence: MIT}
  - {folder: open/open_images, use: clear, share: 6}
  - {folder: clear/bdd100k_more, use: clear, share: 5}
  - {use: blank, share: 2}
