description: Exposure and tone from a small view of the whole photo, then a light denoiser; for any photo

params:
  scene: 64
  fine: 32
  coarse: 48

subgraphs:
  # Lets what is known of the scene, the gain above all, scale a layer's channels.
  informed:
    inputs: [features, scene]
    params: {channels: null}
    nodes:
      factors: {block: conv, from: scene, channels: $channels, kernel: 1, init_scale: 0.1, init_bias: 1.0}
      scaled: {block: multiply, from: [features, factors]}
  filter:
    nodes:
      conv: {block: multi_scale_conv, kernels: [3, [1, 3], [3, 1]], activation: relu}

nodes:
  # What the photo needs, judged at 48x48 whatever its size.
  view: {block: overview, size: 48}
  levels: {block: levels}
  level_pool: {block: global_pool, statistics: [mean, std, max]}
  tones: {block: conv, from: levels, channels: 32, kernel: 1, activation: leaky_relu, init_scale: 2.0}
  tone_pool: {block: global_pool, statistics: [mean, max]}
  view_half: {block: conv, from: tones, channels: 24, stride: 2, activation: leaky_relu, init_scale: 2.0}
  view_quarter: {block: conv, channels: 32, stride: 2, activation: leaky_relu, init_scale: 2.0}
  view_eighth: {block: conv, channels: 48, stride: 2, activation: leaky_relu, init_scale: 2.0}
  view_pool: {block: global_pool, statistics: [mean, max]}
  pools: {block: concat, from: [level_pool, tone_pool, view_pool]}
  hidden: {block: conv, channels: 96, kernel: 1, activation: leaky_relu}
  scene: {block: conv, channels: $scene, kernel: 1, activation: leaky_relu}
  settings: {block: conv, channels: 20, kernel: 1, init_scale: 0.1}
  light: {block: informed, from: [view_eighth, scene], channels: 48}
  light_grid: {block: conv, channels: 1, init_scale: 0.1}
  light_map: {block: spread, from: [input, light_grid]}

  toned: {block: tone, from: [input, settings, view, light_map]}

  # The denoiser works at 1/2, 1/4 and 1/8 of the size.
  cells: {block: pixel_unshuffle}
  stem: {block: conv, channels: $fine, activation: relu, init_scale: 2.0}
  half: {block: informed, from: [stem, scene], channels: $fine}
  down4: {block: conv, channels: $coarse, stride: 2, activation: relu, init_scale: 2.0}
  quarter: {block: filter}
  down8: {block: conv, stride: 2, activation: relu, init_scale: 2.0}
  context: {block: informed, from: [down8, scene], channels: $coarse}
  eighth: {block: filter}
  up4: {block: upsample, mode: nearest}
  join4: {block: add, from: [up4, quarter]}
  decode4: {block: filter}
  narrow: {block: conv, channels: $fine, kernel: 1}
  up2: {block: upsample, mode: nearest}
  join2: {block: add, from: [up2, half]}
  decode2: {block: filter}
  detail: {block: conv, channels: 12, init_scale: 0.1}
  correction: {block: pixel_shuffle}
  output: {block: retouch, from: [toned, correction, input]}

train:
  steps: 20000
  batch: 24
  patch: 192
  finish: {share: 0.2, batch: 12, patch: 384}
  losses: {l1: 1.0, ssim: 0.5}
  optimizer: {lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0.02}
  schedule: {warmup: 0.03}
  augment:
    wide: 0.55
    exposure: 0.2
    synthetic: {share: 0.65, stops: [1.3, 7.5], unchanged: 0.18}
  clip: 0.5
