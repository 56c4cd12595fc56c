description: EAANet with the paper's losses, schedule and augmentation
extends: eaanet

train:
  stages: null
  steps: 4220  # 150 epochs of 450 images
  batch: 16
  patch: 96
  losses:
    l1: null
    ssim: 1.0
    perceptual: {weight: 1.0, network: vgg19, layers: conv5_4}
  optimizer: {lr: 2e-4, betas: [0.9, 0.999]}
  schedule: {warmup: 0.0, final: 0.01}
  augment: {flip: true, rotate: true, wide: 0.0, exposure: 0.0, overlays: null}
  validation: 0.072  # 35 of 485
  ema: 0.0
  clip: null
