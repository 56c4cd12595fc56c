description: EAANet's full-size level alone, at twice the width
extends: eaanet

params:
  width: 64

nodes:
  half: null
  quarter: null
  coarse_half: null
  middle: null
  middle_full: null
  fine: null
  coarse_full: null
  fusion: null
