# A bundle for a stain without labels, at a scale that two cores allow. docs/transfer.md explains each key.
base: nuclei
task: nuclei-transfer
name: nuclei-transfer
target: auto

normalise:
  mixture:
    stage: {mpp: 0.5}
    schedule: {steps: 200, batch: 8, learning_rate: 0.005, weight_decay: 0}
  repair:
    stage: {mpp: 0.5}
    schedule: {steps: 400, batch: 4, learning_rate: 0.0005, weight_decay: 0, decay: second-half}

translate:
  stage: {mpp: 0.5}
  epochs: 20
  members: 5
  schedule: {steps: 3000, batch: 4, learning_rate: 0.0005, weight_decay: 0, decay: none}

he: &unet
  borrowed: 0.5
  schedule: {steps: 800, batch: 12, learning_rate: 0.002}

fluorescence: *unet
