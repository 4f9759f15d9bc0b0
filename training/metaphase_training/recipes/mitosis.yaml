# The shipped mitosis bundle. docs/training.md explains each key.
task: mitosis
name: mitosis
seed: 0

sources:
  - folder: mitosis/patches
    credit: >-
      AMi-Br (Bertram et al. 2025), on MIDOG 2021 (Aubreville et al.) and TUPAC16 (Veta et al.; relabelled by
      Bertram et al. 2020); AtNorM-MD and AtNorM-Br (Banerjee et al. 2025); MIDOG++ (Aubreville, Wilm et al. 2023)
    licence: MIT; MIDOG++ labels CC0
    figures: 0.85
    negatives: 0.40
    unlabelled_cases: "*-unknown"
    centred: true
  - folder: mitosis/mitos14-frames
    credit: MITOS-ATYPIA-14 (Roux, Racoceanu, Capron et al.), labelled by pathologists of Pitié-Salpêtrière Hospital
    figures: 0.13
    negatives: 0.33
  - folder: mitosis/brecahad
    credit: BreCaHAD (Aksac, Demetrick, Özyer, Alhajj 2019)
    licence: CC BY 4.0
    figures: 0.02
    negatives: 0.07
  - folder: nuclei/brca-m2c
    credit: BRCA-M2C (Abousamra et al. 2021), images from TCGA
    licence: BSD-3-Clause
    figures: 0
    negatives: 0.17
    unlabelled_cases: "*"
  - folder: unlabelled/regions
    credit: probably MITOS_WSI_CMC (Aubreville, Bertram, Donovan, Marzahl, Maier, Klopfleisch 2020)
    figures: 0
    negatives: 0.03
    unlabelled_cases: "*"
  - folder: unlabelled/scanner-pairs
    credit: MITOS-ATYPIA-14, aligned by the author of alexmomeni/StainGAN
    figures: 0
    negatives: 0

normalise:
  stage: {target: mitos14-hamamatsu}
  schedule: {steps: 2000, batch: 16, learning_rate: 0.002, weight_decay: 0}

propose:
  stage:
    mpp: 0.5
    anchors: [{stride_um: 4, sizes_um: [12.5]}]
    second_look_um: 32
  pretrained: timm/resnet18.a1_in1k
  mining_rounds: 4
  schedule: {steps: 6000, batch: 32, learning_rate: 0.002}

verify:
  stage: {mpp: 0.25, crop_um: 20, variant: b6}
  pretrained: timm/efficientnet_b0.ra_in1k
  phases:
    - {variant: b0, mining_rounds: 0, schedule: {steps: 4300, batch: 48, learning_rate: 0.0008}}
    - {variant: b6, mining_rounds: 0, schedule: {steps: 100, batch: 48, learning_rate: 0.00005}}
  hardness: 0.6
  augmentation: {colour: 1.2, scale: 0.35}

scoring:
  shrinks: [1, 1.5]
  fine_grain: 0.8
  search: {shrink: 1.2, min_score_share: 0.88, scout_channels: [32, 64, 128]}
  detector_weight: 0.65
