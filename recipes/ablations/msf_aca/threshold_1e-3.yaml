description: MSF-ACA with a stopping threshold of 1e-3
extends: msf_aca

params:
  threshold: 1e-3
