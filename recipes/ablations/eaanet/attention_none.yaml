description: EAANet without dual attention
extends: eaanet

params:
  attention: null
