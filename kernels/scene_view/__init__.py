"""An overview without what is not the scene."""
