description: MSF-ACA with a stopping threshold of 1e-5
extends: msf_aca

params:
  threshold: 1e-5
