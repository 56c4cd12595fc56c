description: lumen with a denoiser of about half the width
extends: lumen

params: {fine: 16, coarse: 24}
