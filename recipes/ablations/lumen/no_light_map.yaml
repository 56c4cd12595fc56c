description: lumen with one gain for the whole photo
extends: lumen

nodes:
  light: null
  light_grid: null
  light_map: null
  toned: {from: [input, settings, view]}
