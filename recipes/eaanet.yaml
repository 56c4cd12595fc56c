description: EAANet (PLOS ONE 17(8):e0272398, 2022) on LPNet's trunk, with a schedule of our own

params:
  width: 32
  mfabs: 4
  extractor: iab
  attention: dual_attention

subgraphs:
  trunk:
    nodes:
      blocks: {block: mfab, repeat: $mfabs, collect: true, extractor: $extractor, attention: $attention}
      reduce: {block: conv, channels: $width, kernel: 1}
  level:
    inputs: [image, coarser]
    nodes:
      stem: {block: conv, channels: $width, init_scale: 4.0, init_bias: 0.0}
      both: {block: concat, from: [stem, coarser]}
      merge: {block: conv, channels: $width, kernel: 1}
      trunk: {block: trunk}

nodes:
  half: {block: downsample}
  quarter: {block: downsample}
  coarse_stem: {block: conv, channels: $width, init_scale: 4.0, init_bias: 0.0}
  coarse: {block: trunk}
  coarse_half: {block: upsample}
  middle: {block: level, from: [half, coarse_half]}
  middle_full: {block: upsample}
  fine: {block: level, from: [input, middle_full]}
  coarse_full: {block: upsample, from: coarse, factor: 4}
  fusion: {block: afab, from: [fine, middle_full, coarse_full]}
  output: {block: conv, channels: 3, init_bias: 0.4}

train:
  batch: 2
  patch: [200, 300]
  losses:
    ssim: 1.0
    l1: 1.0
    perceptual: {weight: 0.01, network: vgg16}
  optimizer: {lr: 2e-3, betas: [0.9, 0.99]}
  schedule: {warmup: 0.03}
  augment:
    wide: 0.3
    exposure: 0.1
    overlays: {black: 0.04, white: 0.08, lamps: 0.08}
  clip: 0.5
  stages:
    # Many small crops. Over half are strided, since a true crop is too small to judge exposure by.
    - steps: 26000
      progressive: [{steps: 16000, batch: 4, patch: [72, 108]}, {steps: 10000, batch: 3, patch: [128, 192]}]
      losses: {l1: 0.6, perceptual: null, gt_mean: {of: {l1: 0.6, ssim: 0.3}}}
      optimizer: &soap {name: soap, betas: [0.95, 0.99], weight_decay: 0.02}
      schedule: {warmup: 0.01, final: 0.2}
      augment: {whole: 0.3}
      save_every: 2000
    # By now it knows the exposure of many training photos by heart. Synthetic pairs all follow one rule of exposure.
    - steps: 11000
      batch: 4
      patch: [96, 144]
      losses: {l1: 0.3, ssim: 0.6, perceptual: null, gt_mean: &rescaled {of: {l1: 0.8, ssim: 0.8}}}
      optimizer: {<<: *soap, lr: 1.2e-3, weight_decay: 0.1}
      schedule: {warmup: 0.02, final: 0.12}
      augment: &varied
        rotate: true
        exposure: 0.3
        synthetic: {share: 0.25, stops: [2, 8], level: 0.45, unchanged: 0.1, flat: 0.0, lamps: 0.0, jpeg: 0.0}
    - steps: 400
      batch: 4
      patch: [160, 240]
      losses: {l1: 0.3, ssim: 0.6, gt_mean: *rescaled}
      optimizer: {<<: *soap, lr: 1e-4, weight_decay: 0.1}
      augment: *varied
      ema: 0.995
