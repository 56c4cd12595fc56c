description: The same estimator without its gate
extends: gated.yaml

nodes:
  gate: null
