description: EAANet with MSRN's 3x3 and 5x5 convolutions for the IAB
extends: eaanet

params:
  extractor: msrb
