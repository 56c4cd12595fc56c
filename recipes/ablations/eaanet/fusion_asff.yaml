description: EAANet with ASFF for AFAB
extends: eaanet

nodes:
  fusion: {block: asff}
