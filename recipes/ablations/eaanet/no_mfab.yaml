description: EAANet with a 3x3 convolution for each MFAB
extends: eaanet

subgraphs:
  trunk:
    nodes:
      blocks: {block: conv, activation: leaky_relu}
