description: lumen trained on LOL-v1's pairs alone, for comparison with the literature
extends: lumen

train:
  steps: 12000
  batch: 8
  patch: [400, 600]
  finish: null
  losses: {l1: 1.0, ssim: 1.0}
  augment: {wide: 0.0, exposure: 0.1, synthetic: null}
