description: lumen with plain ReLUs in its denoiser
extends: lumen

subgraphs:
  filter:
    nodes:
      conv: {activation: relu}

nodes:
  down4: {activation: relu}
  down8: {activation: relu}
