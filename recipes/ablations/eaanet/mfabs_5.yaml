description: EAANet with 5 MFABs a level
extends: eaanet

params:
  mfabs: 5
