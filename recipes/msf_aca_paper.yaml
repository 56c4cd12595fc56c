description: MSF-ACA with the paper's schedule, initialisation and crops
extends: msf_aca

train:
  stages: null
  steps: 55400  # 40 epochs of 1,385 images
  batch: 1
  patch: 256
  losses: {ssim: null}  # the paper's five; it gives no weights
  optimizer: {lr: 1e-4, betas: [0.9, 0.999]}
  schedule: {shape: constant, warmup: 0.0}
  augment: {crop: centre, flip: false, wide: 0.0, exposure: 0.0, overlays: null}
  init_std: 0.02
  ema: 0.0
  clip: null
