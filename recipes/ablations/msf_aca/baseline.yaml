description: MSF-ACA's baseline, the luminance network alone
extends: ablations/msf_aca/model_a

nodes:
  fusion: null
  curve: {from: [input, stem]}
