description: EAANet with LPNet's split convolutions for the IAB
extends: eaanet

params:
  extractor: split_conv
