description: A small curve estimator that knows how dark the photo is

params:
  width: 16

nodes:
  stem: {block: conv, channels: $width, activation: leaky_relu}
  gate: {block: exposure_gate, from: [stem, input]}
  body: {block: acb}
  maps: {block: conv, channels: 24, kernel: 1}
  output: {block: curve, from: [input, maps]}

train:
  steps: 500
  batch: 8
  patch: 96
  losses: {l1: 1.0, ssim: 0.2}
  optimizer: {lr: 3e-3}
