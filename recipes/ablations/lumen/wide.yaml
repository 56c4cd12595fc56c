description: lumen with a wider denoiser
extends: lumen

params: {fine: 32, coarse: 48}
