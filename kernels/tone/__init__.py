"""The tone curves of the blocks `tone` and `local_tone`: from the settings to a curve, and that on each pixel."""
