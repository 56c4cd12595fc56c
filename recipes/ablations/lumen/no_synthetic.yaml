description: lumen on real pairs alone
extends: lumen

train:
  augment: {synthetic: {share: 0.0}}
