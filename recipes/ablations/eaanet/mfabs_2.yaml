description: EAANet with 2 MFABs a level
extends: eaanet

params:
  mfabs: 2
