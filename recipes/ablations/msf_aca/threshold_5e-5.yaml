description: MSF-ACA with a stopping threshold of 5e-5
extends: msf_aca

params:
  threshold: 5e-5
