description: MSF-ACA with a stopping threshold of 1e-4
extends: msf_aca

params:
  threshold: 1e-4
