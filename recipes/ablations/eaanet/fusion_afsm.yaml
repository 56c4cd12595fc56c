description: EAANet with AFSM for AFAB
extends: eaanet

nodes:
  fusion: {block: afsm}
