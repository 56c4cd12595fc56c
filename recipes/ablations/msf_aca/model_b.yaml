description: MSF-ACA's model B, model A with two AICEBs of fixed depth
extends: msf_aca

params:
  threshold: null
