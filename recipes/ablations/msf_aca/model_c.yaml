description: MSF-ACA's model C, the whole model, with two AICEBs and a threshold of 5e-4
extends: msf_aca
