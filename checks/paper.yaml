# The paper's recipe at a scale that two cores allow: the same three architectures, the generator narrower.
base: mitosis-paper
name: mitosis-paper-reduced
normalise:
  stage: {width: 16, tile_px: 192}
  crop_um: 24
  schedule: {epochs: 3, learning_rate: 0.001}
propose:
  crop_um: 32
  schedule: {steps: 300, batch: 4, learning_rate: 0.01, warm_up_steps: 50, decay: second-half, steadied: true}
verify:
  pretrained: timm/efficientnet_b0.ra_in1k
  pretrained_variant: b0
  schedule: {epochs: 5, learning_rate: 0.0005}
