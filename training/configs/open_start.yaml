# The first stage of the `open` model: the maps alone, from scratch, on simulated fog.
extends: default
network: {refiner_widths: []}
batch: 32
steps: 1000
frozen_share: 0.3
optimiser: {rate: 0.004, weight_decay: 0.05}
losses: {detection: 0, refinement: 0, residual: 0, transmission: 0.3}
refinement: {batch: 0}
sources:
  - {folder: open/open_images, use: fog, share: 56,
     credit: "Open Images: Kuznetsova et al., 2020", licence: "Images CC BY 2.0, boxes CC BY 4.0"}
  - {folder: open/carla_streets, use: fog, share: 11,
     credit: "DanielHfnr/Carla-Object-Detection-Dataset, in CARLA: Dosovitskiy et al., 2017", licence: MIT}
  - {folder: clear/carla, use: fog, share: 6,
     credit: "CARLARain, in CARLA: Dosovitskiy et al., 2017", licence: MIT}
  - {folder: open/open_images, use: clear, share: 19, plain: 0.2}
  - {folder: open/carla_streets, use: clear, share: 3}
  - {folder: clear/carla, use: clear, share: 1}
  - {use: blank, share: 4, plain: 0.3}
card:
  licence: commercial
  terms: >-
    Trained only on data sets whose stated licences allow commercial use with attribution (see its
    README.md); real fog was used only to validate. The photographers' names are missing from our
    copy of Open Images, and this statement is neither legal advice nor a warranty.
  known_failures:
    - It has seen no real fog, so it leaves more thin haze unchanged than the default model does.
    - Pale skies and underexposed clear nights can pass for haze, and are then darkened or gain contrast.
    - Noise and JPEG blocks in fog are amplified with the scene, up to `max_gain`.
    - Mud on the lens raises the haze level, but is not removed.
