description: EAANet without AFAB, so that the finest level alone gives the output
extends: eaanet

nodes:
  coarse_full: null
  fusion: null
