# The experiments at the paper's scale, for a GPU: five runs, the last 25 epochs, and its whole UNet.
# The paper states no CycleGAN settings, so these are those of Zhu et al. 2017.
base: nuclei-experiments
name: nuclei-experiments-paper

runs: 5
label_counts: [1000, 2000, 4500, 9000, 18000, 36000, 65000]

normalise:
  mixture:
    stage: {mpp: 0.5}
    schedule: {steps: 2000, batch: 8, learning_rate: 0.005, weight_decay: 0}
  repair:
    stage: {mpp: 0.5, width: 32, blocks: 4}
    crop_um: 128
    schedule: {steps: 20000, batch: 4, learning_rate: 0.0002, weight_decay: 0, decay: second-half}

translate:
  stage: {network: resnet, width: 64, blocks: 9}
  critic: patchgan
  crop_um: 128
  epochs: 100
  members: 25
  schedule: {steps: 100000, batch: 1, learning_rate: 0.0002}

he:
  stage: {encoder_stages: 4, decoder_channels: [256, 128, 64, 32, 16]}
  labels: {max_radius_um: null, class_weights: [1, 5, 1, 10]}
  crop_um: 128
  schedule: {steps: 10000, batch: 16, learning_rate: 0.001}
