description: Exposure and tone from a small view of the whole photo, then a light denoiser; for any photo
extends: lumen_tone

params:
  fine: 16
  coarse: 32

subgraphs:
  filter:
    nodes:
      conv: {block: multi_scale_conv, kernels: [3, [1, 3], [3, 1]], activation: relu}

# The denoiser works at 1/2, 1/4 and 1/8 of the size.
nodes:
  cells: {block: pixel_unshuffle}
  stem: {block: conv, channels: $fine, activation: relu, init_scale: 2.0}
  half: {block: informed, from: [stem, scene], channels: $fine}
  down4: {block: conv, channels: $coarse, stride: 2, activation: relu, init_scale: 2.0}
  quarter: {block: filter}
  down8: {block: conv, stride: 2, activation: relu, init_scale: 2.0}
  context: {block: informed, from: [down8, scene], channels: $coarse}
  eighth: {block: filter}
  join4: {block: skip, from: [quarter, eighth]}
  decode4: {block: filter}
  narrow: {block: conv, channels: $fine, kernel: 1}
  join2: {block: skip, from: [half, narrow]}
  decode2: {block: filter}
  detail: {block: conv, channels: 12, init_scale: 0.1}
  output: {block: retouch, from: [toned, detail, input], factor: 2}

train:
  steps: 20000
  batch: 24
  patch: [200, 300]
  losses: {ssim: 0.5}
  augment:
    resize: null
    wide: 0.5
    whole: 0.8
    synthetic: {noise: 1.0, jpeg: 0.6}
