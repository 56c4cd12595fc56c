description: Zero-DCE (Guo et al., CVPR 2020), which trains on photos without references

params:
  width: 32

nodes:
  conv1: {block: conv, channels: $width, activation: relu}
  conv2: {block: conv, activation: relu}
  conv3: {block: conv, activation: relu}
  conv4: {block: conv, activation: relu}
  skip3: {block: concat, from: [conv3, conv4]}
  conv5: {block: conv, channels: $width, activation: relu}
  skip2: {block: concat, from: [conv2, conv5]}
  conv6: {block: conv, channels: $width, activation: relu}
  skip1: {block: concat, from: [conv1, conv6]}
  maps: {block: conv, channels: 24, activation: tanh}
  output: {block: curve, from: [input, maps], bound: false}

train:
  steps: 5000
  batch: 8
  patch: 256
  losses:
    spatial: {weight: 1.0, against: input}
    exposure: 10.0
    colour: 5.0
    smoothness: {weight: 200.0, node: maps}
  optimizer: {lr: 1e-4, weight_decay: 1e-4}
  schedule: {shape: constant}
  init_std: 0.02
  clip: 0.1
