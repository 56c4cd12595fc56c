description: EAANet with three ACBs, not aggregated, for the IAB
extends: eaanet

params:
  extractor: {block: iab, aggregate: false}
