description: MSF-ACA with one AICEB
extends: msf_aca

params:
  aicebs: 1
