# The detector of the nuclei paper's section 2.2: the whole ResNet-18, a decoder back to full resolution, and
# background only beyond a cell's farthest neighbour. The paper states no pixel size, weights or schedule.
base: nuclei
name: nuclei-paper

he: &paper
  stage: {encoder_stages: 4, decoder_channels: [256, 128, 64, 32, 16]}
  teacher_width: 1
  labels: {max_radius_um: null, class_weights: [1, 5, 1, 10], faintest: 0}
  borrowed: 0
  augmentation: {ghosts: 0}
  crop_um: 128
  schedule: {steps: 10000, batch: 16, learning_rate: 0.001}

fluorescence: *paper
