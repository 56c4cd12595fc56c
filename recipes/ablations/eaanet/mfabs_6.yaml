description: EAANet with 6 MFABs a level
extends: eaanet

params:
  mfabs: 6
