description: EAANet with three 3x3 convolutions for the IAB
extends: eaanet

params:
  extractor: {block: iab, asymmetric: false, aggregate: false}
