description: EAANet with 3 MFABs a level
extends: eaanet

params:
  mfabs: 3
