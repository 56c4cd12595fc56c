description: lumen with the wider denoiser of lumen_lol
extends: lumen

params: {fine: 32, coarse: 48}
