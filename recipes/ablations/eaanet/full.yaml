description: EAANet, the whole model
extends: eaanet
