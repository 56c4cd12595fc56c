description: lumen's global tone, then a residual U-Net; trained on LOL-v1's pairs alone for comparison with the literature
extends: lumen_tone

params: {fine: 32, middle: 64, coarse: 96}

subgraphs:
  filter:
    inputs: [features]
    nodes:
      conv: {block: conv, from: features, activation: leaky_relu, init_scale: 2.0}
      change: {block: conv, init_scale: 0.5}
      sum: {block: add, from: [features, change]}

nodes:
  # LOL has no bars, captions or backlight, so one tone curve serves the whole photo.
  view: {size: 48}
  scene_view: null
  local_settings: null
  coarse_view: null
  light: null
  light_grid: null
  brightness: null
  light_map: null
  toned: {block: tone, from: [input, settings, view]}

  cells: {block: pixel_unshuffle}
  stem: {block: high_pass_conv, channels: $fine}
  half: {block: informed, from: [stem, scene], channels: $fine}
  encode2: {block: filter}
  down4: {block: conv, channels: $middle, stride: 2, init_scale: 1.4}
  quarter: {block: filter}
  down8: {block: conv, channels: $coarse, stride: 2, init_scale: 1.4}
  context: {block: informed, from: [down8, scene], channels: $coarse}
  eighth: {block: filter, repeat: 2}
  narrow: {block: conv, channels: $middle, kernel: 1}
  join4: {block: skip, from: [quarter, narrow]}
  decode4: {block: filter}
  narrow4: {block: conv, channels: $fine, kernel: 1}
  join2: {block: skip, from: [encode2, narrow4]}
  decode2: {block: filter}
  detail: {block: conv, channels: 15, kernel: 1, init_scale: 0.1, init_bias: 0.0}
  output: {block: retouch, from: [toned, detail, input], factor: 2}

train:
  batch: 6
  patch: 96
  losses: {l1: 0.3, ssim: 0.6, saturation: null, gt_mean: {of: {l1: 1.0, ssim: 0.4}}}
  augment:
    resize: null
    rotate: true
    wide: 0.0
    whole_overview: true
    exposure: 0.15
    synthetic: null
    overlays: {black: 0.02, white: 0.03, lamps: 0.03, captions: 0.0}
  stages:
    # The tone network learns slowly and is then frozen, since it would soon know every photo's exposure by heart.
    - steps: 3000
      batch: 8
      optimizer: &soap
        name: soap
        betas: [0.95, 0.99]
        groups: [{match: [tones, "view_*", hidden, scene, settings], lr_scale: 0.15}]
      schedule: {final: 0.3}
      save_every: 1000
    - steps: 60000
      progressive: [{steps: 32000}, {steps: 28000, batch: 4, patch: 160}]
      freeze: [toned]
      optimizer: {<<: *soap, lr: 1.5e-3, precondition_frequency: 100}
      schedule: {warmup: 0.005, final: 0.1}
      save_every: 4000
    - steps: 6400
      batch: 2
      patch: 352
      freeze: [toned]
      optimizer: {<<: *soap, lr: 2e-4}
      schedule: {warmup: 0.05, final: 0.1}
