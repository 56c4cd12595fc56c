description: lumen with a denoiser that is told nothing of the scene or the gain
extends: lumen

nodes:
  half: {block: activation, from: stem, function: none}
  context: {block: activation, from: down8, function: none}
