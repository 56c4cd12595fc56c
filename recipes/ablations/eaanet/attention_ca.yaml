description: EAANet with channel attention on the mean alone
extends: eaanet

params:
  attention: {block: dual_attention, std: false, spatial: false}
