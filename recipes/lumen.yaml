description: Exposure and tone from a thumbnail of the photo, then a light denoiser; for any photo
extends: lumen_tone

params:
  fine: 16
  coarse: 32

subgraphs:
  filter:
    nodes:
      conv: {block: multi_scale_conv, kernels: [3, [1, 3], [3, 1]], activation: leaky_relu, init_scale: 1.4}

# The denoiser works at 1/2, 1/4 and 1/8 of the size. With plain ReLUs, most of its channels die early in training.
nodes:
  cells: {block: pixel_unshuffle}
  stem: {block: high_pass_conv, channels: $fine}
  half: {block: informed, from: [stem, scene], channels: $fine}
  down4: {block: conv, stride: 2, activation: leaky_relu, init_scale: 1.4}
  quarter: {block: filter}
  down8: {block: conv, channels: $coarse, stride: 2, activation: leaky_relu, init_scale: 1.4}
  context: {block: informed, from: [down8, scene], channels: $coarse}
  eighth: {block: filter}
  narrow: {block: conv, channels: $fine, kernel: 1}
  join4: {block: skip, from: [quarter, narrow]}
  decode4: {block: filter}
  join2: {block: skip, from: [half, decode4]}
  decode2: {block: filter}
  # Twelve channels correct the pixels of a 2x2 cell. Three move them towards the cell's mean, which removes the finest
  # noise without the network having to carry it.
  detail: {block: conv, channels: 15, kernel: 1, init_scale: 0.1, init_bias: 0.0}
  # Given a say in lit areas, the denoiser learns to brighten them, and flattens their detail.
  output: {block: retouch, from: [toned, detail, input], factor: 2, falloff: 6}

train:
  losses: {ssim: 1.0}
  optimizer: {lr: 5e-4}
  augment:
    resize: null
    wide: 0.0
    synthetic: {share: 0.5, noise: 1.0, jpeg: 0.6}
  stages:
    # Exposure and tone, as lumen_tone trains. The denoiser is left out, since averaging has taken the noise away.
    - steps: 14000
      losses: {l1: {node: toned}, ssim: {node: toned, weight: 0.3}, saturation: {node: toned, weight: 0.6}}
      optimizer: {lr: 2e-3}
      augment: {resize: 56, wide: 1.0, synthetic: {share: 0.65, noise: 0.15, jpeg: 0.0}}
    # The denoiser, on crops too small to judge exposure by. Left free, the tone network would hand it part of its job.
    - steps: 18000
      batch: 6
      patch: [80, 120]
      freeze: [toned]
      losses: {l1: 0.2, ssim: null, saturation: null, gt_mean: {of: {l1: 0.8, ssim: 1.0, saturation: 0.6}}}
      optimizer: {lr: 3e-3}
    # Both, on every few pixels of whole photos.
    - steps: 7000
      batch: 12
      patch: [80, 120]
      augment: {wide: 0.5, whole: 0.9, synthetic: {share: 0.6, pedestal: 0.35}}
    # Many references keep deep shadows. Unless its brightness is held, the denoiser darkens what `toned` has lit.
    - steps: 5000
      batch: 6
      patch: [192, 288]
      losses: {brightness: &held {target: toned, weight: 80}}
      optimizer: {lr: 4e-4}
      augment: {wide: 0.3, whole: 0.7, synthetic: {pedestal: 0.35}}
      save_every: 1000
    # The denoiser, at full resolution, on crops large enough to be exposed as photos are.
    - steps: 9000
      batch: 3
      patch: [288, 432]
      freeze: [toned]
      losses:
        l1: 0.5
        ssim: 0.7
        saturation: 0.3
        gt_mean: {of: {l1: 0.5, ssim: 0.7, saturation: 0.3}}
        brightness: *held
      optimizer: {lr: 1.2e-3}
      augment: {synthetic: {share: 0.34}}
      save_every: 1000
    # Exposure once more, with more flat and foggy photos. The denoiser hardly moves.
    - steps: 2500
      batch: 9
      patch: [112, 168]
      optimizer: {lr: 1e-5, groups: [{match: [tones, "view_*", hidden, scene, settings], lr_scale: 30}]}
      losses: {brightness: *held}
      augment: {wide: 0.3, whole: 0.9, synthetic: {share: 0.67, flat: 0.42, pedestal: 0.5}}
      save_every: 500
    # The denoiser once more, with its colour held too. It takes faint greens and magentas for noise.
    - steps: 1400
      batch: 4
      patch: [160, 240]
      freeze: [toned]
      losses: {brightness: {target: toned, weight: 200, patch: 24, per_channel: true}}
      optimizer: {lr: 4e-4}
      save_every: 700
    # And with cleaner synthetic pairs. Most real photos have little noise, and it would smooth their texture.
    - steps: 24000
      batch: 4
      patch: [160, 240]
      freeze: [toned]
      losses: &denoising
        l1: 0.5
        ssim: 0.8
        saturation: 0.3
        gt_mean: {of: {l1: 0.5, ssim: 0.8, saturation: 0.3}}
        brightness: {target: toned, weight: 80, patch: 24, per_channel: true}
      optimizer: {name: soap, lr: 1.5e-3, betas: [0.95, 0.99]}
      augment: {synthetic: {noise: 0.33, jpeg: 0.3, flat: 0.36}}
      save_every: 4000
    # Larger crops and less JPEG, which leaves real photos more of their texture.
    - steps: 48000
      batch: 3
      patch: [200, 300]
      freeze: [toned]
      losses: {<<: *denoising, brightness: {target: toned, weight: 100, patch: 24, per_channel: true}}
      optimizer: {name: soap, lr: 1e-3, betas: [0.95, 0.99]}
      augment: {synthetic: {noise: 0.33, jpeg: 0.15, flat: 0.36}}
      save_every: 4000
    # That has darkened the shadows by a level, which this gives back.
    - steps: 5000
      batch: 4
      patch: [160, 240]
      freeze: [toned]
      losses: {<<: *denoising, brightness: {target: toned, weight: 110, patch: 24, per_channel: true}}
      optimizer: {name: soap, lr: 4e-4, betas: [0.95, 0.99]}
      augment: {synthetic: {noise: 0.33, jpeg: 0.2, flat: 0.36}}
      save_every: 5000
