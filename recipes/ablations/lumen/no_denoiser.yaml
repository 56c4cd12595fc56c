description: lumen's tone stage alone
extends: lumen

nodes:
  cells: null
  stem: null
  half: null
  down4: null
  quarter: null
  down8: null
  context: null
  eighth: null
  join4: null
  decode4: null
  narrow: null
  join2: null
  decode2: null
  detail: null
  output: null
