# A bundle for a stain without labels, at a scale that two cores allow. docs/transfer.md explains each key.
base: nuclei
task: nuclei-transfer
name: nuclei-transfer
target: auto
self_training: 2

normalise: null

translate:
  stage: {mpp: 0.5}
  epochs: 20
  members: 5
  schedule: {steps: 3000, batch: 4, learning_rate: 0.0005, weight_decay: 0, decay: none}

he:
  stage: {decoder_channels: [64, 32]}
  teacher_width: 1
  borrowed: 0.5
  augmentation: {fading: 0.6}
  schedule: {steps: 1500, batch: 12, learning_rate: 0.002}

fluorescence:
  borrowed: 0.5
  schedule: {steps: 800, batch: 12, learning_rate: 0.002}
