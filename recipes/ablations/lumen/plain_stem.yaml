description: lumen with an ordinary first convolution in its denoiser
extends: lumen

nodes:
  stem: {damping: 0.0}
