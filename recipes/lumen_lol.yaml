description: lumen with a wider denoiser, trained on LOL-v1's pairs alone for comparison with the literature
extends: lumen

params: {fine: 32, coarse: 48}

train:
  batch: 8
  patch: [400, 600]
  losses: {ssim: 1.0}
  augment: {exposure: 0.1, synthetic: null}
