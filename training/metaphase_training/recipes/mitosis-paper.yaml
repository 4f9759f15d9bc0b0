# Robust Multi-Domain Mitosis Detection, on the MIDOG 2021 download. It needs detectron2 and a GPU.
# docs/training.md says how the paper's gaps are filled.
task: mitosis-paper
name: mitosis-paper
sources:
  - folder: .
    credit: MIDOG 2021 (Aubreville et al.)
split: {test: 0.3, val: 0.2}

normalise:
  stage: {mpp: 0.25, width: 64, blocks: 9, tile_px: 1024, target: Leica GT450}
  crop_um: 256
  critic: patchgan
  schedule: {epochs: 200, batch: 1, learning_rate: 0.0002, weight_decay: 0, decay: second-half, steadied: false}

propose:
  stage:
    network: retinanet-resnet50-fpn
    mpp: 0.25
    pixel_mean: &mean [123.675, 116.28, 103.53]
    pixel_std: &std [58.395, 57.12, 57.375]
    channels: 256
    head_convolutions: 4
    classes: [mitosis, lookalike]
    anchors:
      - {stride_um: 2, sizes_um: [8, 10.0794, 12.6992], aspect_ratios: [0.5, 1, 2], offset: 0}
      - {stride_um: 4, sizes_um: [16, 20.1587, 25.3984], aspect_ratios: [0.5, 1, 2], offset: 0}
      - {stride_um: 8, sizes_um: [32, 40.3175, 50.7968], aspect_ratios: [0.5, 1, 2], offset: 0}
      - {stride_um: 16, sizes_um: [64, 80.6349, 101.5937], aspect_ratios: [0.5, 1, 2], offset: 0}
      - {stride_um: 32, sizes_um: [128, 161.2699, 203.1873], aspect_ratios: [0.5, 1, 2], offset: 0}
    tile_px: 512
    max_overlap: 0.1
    min_score: 0.35
    second_look_um: 0
  pretrained: timm/resnet50.a1_in1k
  crop_um: 128
  box_um: 12.5
  schedule:
    {steps: 10000, batch: 16, learning_rate: 0.0001, weight_decay: 0.0001, decay: none, warm_up_steps: 1000, steadied: false}

verify:
  stage: {variant: b6, padding: tensorflow, mpp: 0.25, crop_um: 12.5, pixel_mean: *mean, pixel_std: *std, outputs: [mitosis]}
  pretrained: timm/tf_efficientnet_b6.aa_in1k
  offline_copies: 3
  shift: 0.1
  schedule: {epochs: 50, patience: 5, batch: 32, learning_rate: 0.001, weight_decay: 0, decay: none, steadied: false}

threshold: 0.7
