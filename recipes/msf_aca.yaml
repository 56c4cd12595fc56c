description: MSF-ACA (Sensors 25(15):4789, 2025), with a schedule of our own

params:
  width: 24        # eight curve steps of three channels
  aicebs: 2
  steps: 10
  threshold: 5e-4  # null for a fixed depth

nodes:
  stem: {block: conv, channels: $width, init_scale: 4.0, init_bias: 0.0}
  fusion: {block: lg_iffb}
  curve: {block: curve, from: [input, fusion]}
  theta: {block: conv, channels: $width}
  contrast:
    block: aiceb
    from: [theta, theta]
    repeat: $aicebs
    steps: $steps
    threshold: $threshold
    confidence_gain: 0.4
  # Normalised features are far larger than theta. With nothing else to shrink them, training kills alpha.
  detail: {block: conv, kernel: 1, init_scale: 0.1}
  # Normalising erases brightness, so theta is added back.
  residual: {block: contrast_residual, from: [detail, theta, input]}
  head: {block: conv, channels: 3, init_scale: 0.1}
  output: {block: add, from: [head, curve]}

train:
  batch: 4
  patch: [400, 600]
  losses:
    l1: 1.0
    ssim: 0.3
    spatial: 1.0
    colour: 0.01
    gradient_structure: 0.1
    perceptual: {weight: 0.01, network: vgg16}
  optimizer: {lr: 1.5e-3, betas: [0.9, 0.99]}
  schedule: {warmup: 0.05}
  augment:
    wide: 0.4
    exposure: 0.1
    overlays: {black: 0.04, white: 0.08, lamps: 0.08}
  clip: 0.5
  stages:
    # Many small crops. Most are strided, since a true crop is too small to judge exposure by.
    - steps: 20000
      patch: [96, 144]
      losses: {ssim: 0.6, perceptual: null}
      optimizer: &soap {name: soap, lr: 2.5e-3, betas: [0.95, 0.99]}
      schedule: {warmup: 0.017, final: 0.5}
      augment: {whole: 0.4}
      save_every: 2000
    # Larger crops, whose means and variances are closer to those that the AICEBs meet in a whole photo.
    - steps: 12000
      batch: 2
      patch: [200, 300]
      losses: {ssim: 0.6, perceptual: null}
      optimizer: {<<: *soap, lr: 1e-3}
      schedule: {warmup: 0.01, final: 0.15}
      augment: {rotate: true}
    # Synthetic pairs all follow one rule of exposure, where LOL's references follow none.
    - steps: 1500
      batch: 3
      patch: [200, 300]
      losses: {ssim: 0.6}
      optimizer: {<<: *soap, lr: 4e-4}
      schedule: {final: 0.1}
      augment:
        rotate: true
        exposure: 0.25
        synthetic: {share: 0.33, stops: [2, 8], level: 0.45, unchanged: 0.1, flat: 0.0, lamps: 0.0, jpeg: 0.0}
      ema: 0.997
      save_every: 300
