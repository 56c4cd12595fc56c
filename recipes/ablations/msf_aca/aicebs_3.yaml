description: MSF-ACA with three AICEBs
extends: msf_aca

params:
  aicebs: 3
