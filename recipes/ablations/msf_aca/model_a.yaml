description: MSF-ACA's model A, the baseline with LG-IFFB
extends: msf_aca

nodes:
  contrast: null
  detail: null
  residual: null
