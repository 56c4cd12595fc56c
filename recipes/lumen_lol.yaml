description: lumen with a wider denoiser, trained on LOL-v1's pairs alone for comparison with the literature
extends: lumen

params: {fine: 32, coarse: 48}

train:
  steps: 10000
  batch: 2
  patch: [360, 544]
  losses: {ssim: 1.0}
  optimizer: {lr: 2e-3}
  augment: {wide: 0.0, whole: 0.0, exposure: 0.1, synthetic: null}
