description: EAANet with channel and spatial attention, without the standard deviation
extends: eaanet

params:
  attention: {block: dual_attention, std: false}
