description: lumen without its denoiser, which can be trained first

params:
  scene: 64

subgraphs:
  # Lets what is known of the scene, the gain above all, scale a layer's channels.
  informed:
    inputs: [features, scene]
    params: {channels: null}
    nodes:
      factors: {block: conv, from: scene, channels: $channels, kernel: 1, init_scale: 0.1, init_bias: 1.0}
      scaled: {block: multiply, from: [features, factors]}

nodes:
  # What the photo needs, judged at 48x48 whatever its size.
  view: {block: overview, size: 96}
  scene_view: {block: scene_view, factor: 2}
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
  settings: {block: conv, channels: 21, kernel: 1, init_scale: 0.1}
  local_settings: {block: conv, from: scene, channels: 3, kernel: 1, init_scale: 0.1}

  # Where the light falls: a guided filter of log brightness, fitted on the view.
  coarse_view: {block: downsample, from: view}
  light: {block: log_brightness}
  light_grid: {block: guided_fit, from: [light, light], radius: 2, eps: 0.05}
  brightness: {block: log_brightness, from: input}
  light_map: {block: guided_upsample, from: [brightness, light_grid]}

  toned: {block: local_tone, from: [input, settings, scene_view, light_map, local_settings]}

# Exposure is a judgement about the whole photo, so it is learnt on nearly whole photos, as small as the view.
train:
  steps: 14000
  batch: 32
  patch: 48
  losses: {l1: 1.0, ssim: 0.3, saturation: 0.6}
  optimizer: {lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0.02}
  schedule: {warmup: 0.03}
  augment:
    resize: 56
    wide: 1.0
    exposure: 0.2
    overlays: {black: 0.1, captions: 0.08}
    synthetic:
      share: 0.65
      stops: [1.3, 7.5]
      level: 0.49
      unchanged: 0.18
      flat: 0.3
      pedestal: 0.25
      uneven: 0.2
      spotlit: 0.15
      colour: 0.2
      grey: 0.08
      noise: 0.15
      jpeg: 0.0
  clip: 0.5
  save_every: 2000
