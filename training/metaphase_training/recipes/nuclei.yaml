# The shipped nuclei bundle: a UNet for each stain that the data holds. docs/training.md explains each key.
task: nuclei
name: nuclei
seed: 0

sources:
  - folder: nuclei/brca-m2c
    credit: BRCA-M2C (Abousamra et al. 2021), images from TCGA
    licence: BSD-3-Clause
  - folder: nuclei/fluorescence
    credit: >-
      colon polyps (Pécot, Alekseyenko, Wallace 2022);
      mouse intestine (Pécot, Cuitiño, Johnson, Timmers, Leone 2022)
    licence: not stated for the data; its repositories are AGPL-3.0 and LGPL-3.0

he:
  stage: {stain: he, mpp: 0.5, encoder_stages: 2, decoder_channels: [32, 16]}
  teacher_width: 2
  pretrained: timm/resnet18.a1_in1k
  labels: {max_radius_um: 5, class_weights: [1, 3, 1, 5]}
  schedule: {steps: 4000, batch: 64, learning_rate: 0.003}
  augmentation: {colour: 1.0, scale: 0.35}
  borrowed: 0.2

fluorescence:
  stage: {stain: fluorescence, mpp: 0.5, encoder_stages: 2, decoder_channels: [64, 32]}
  pretrained: timm/resnet18.a1_in1k
  labels: {max_radius_um: 5, class_weights: [2.5, 3, 1, 5], faintest: 0.4}
  schedule: {steps: 7500, batch: 12, learning_rate: 0.002}
  augmentation: {colour: 0.4, scale: 0.5, ghosts: 0.6}
  borrowed: 0.45
