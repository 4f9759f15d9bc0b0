# The nuclei paper's figures 4 and 5, at a scale that two cores allow. It makes tables and plots, and no bundle.
base: nuclei-transfer
task: nuclei-experiments
name: nuclei-experiments
target: he
self_training: 0

sources:
  - {folder: nuclei/brca-m2c}
  - {folder: nuclei/fluorescence}
  - {folder: nuclei/tnbc}
  - {folder: nuclei/monuseg}

runs: 3
label_counts: [500, 26000]

he:
  augmentation: {fading: 0}
  schedule: {steps: 250, batch: 8, learning_rate: 0.003}
