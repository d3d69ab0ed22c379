# The second stage of the `open` model. Pass the run of `open_start` as --start-from.
extends: default
steps: 7800
optimiser: {rate: 0.002, weight_decay: 0.04}
batch: 10
refinement: {batch: 4, rate_factor: 1.1}
detection: {batch: 12, labels: [person, car]}
sources:
  - {folder: open/open_images, use: boxes, simulated: true, share: 82, weight: 0.35,
     credit: "Open Images: Kuznetsova et al., 2020", licence: "Images CC BY 2.0, boxes CC BY 4.0"}
  - {folder: open/carla_streets, use: boxes, simulated: true, share: 18, weight: 0.35,
     credit: "DanielHfnr/Carla-Object-Detection-Dataset, in CARLA: Dosovitskiy et al., 2017", licence: MIT}
  - {folder: open/open_images, use: fog, share: 40}
  - {folder: open/carla_streets, use: fog, share: 8}
  - {folder: clear/carla, use: fog, share: 4,
     credit: "CARLARain, in CARLA: Dosovitskiy et al., 2017", licence: MIT}
  - {folder: open/open_images, use: clear, share: 35, plain: 0.2}
  - {folder: open/carla_streets, use: clear, share: 6}
  - {folder: clear/carla, use: clear, share: 1.5}
  - {use: blank, share: 6, plain: 0.3}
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
