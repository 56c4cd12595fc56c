description: lumen with a wider denoiser and no local exposure, trained on LOL-v1's pairs alone for comparison with the literature
extends: lumen

params: {fine: 32, coarse: 48}

# LOL has no bars, captions or backlight, so a small learnt map of the gain is enough.
nodes:
  view: {size: 48}
  scene_view: null
  coarse_view: null
  local_settings: null
  brightness: null
  light: {block: informed, from: [view_eighth, scene], channels: 48}
  light_grid: {block: conv, from: null, channels: 1, init_scale: 0.1}
  light_map: {block: spread, from: [input, light_grid]}
  toned: {block: tone, from: [input, settings, view, light_map]}
  output: {falloff: 1}

train:
  losses: {l1: 0.3, ssim: 0.3, saturation: null, gt_mean: {of: {l1: 1.0, ssim: 0.7}}}
  optimizer: {lr: 1e-3}
  augment: {exposure: 0.1, synthetic: null, overlays: {black: 0.02, white: 0.03, lamps: 0.03, captions: 0.0}}
  stages:
    # Exposure and tone, on small copies of whole photos.
    - steps: 4000
      batch: 16
      losses: {l1: {node: toned}, ssim: null, gt_mean: {node: toned, of: {l1: 1.0, ssim: 0.3}}}
      optimizer: {lr: 2e-3}
      augment: {resize: 56, wide: 1.0}
    # The denoiser, on crops too small to judge exposure by.
    - {steps: 16000, batch: 6, patch: [64, 96], freeze: [toned], losses: {l1: 0.1, ssim: null}, optimizer: {lr: 3e-3}}
    # Both, on most of each photo.
    - {steps: 5000, batch: 2, patch: [288, 432], save_every: 1000}
