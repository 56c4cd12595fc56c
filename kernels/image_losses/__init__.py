"""The weighted sum of the common losses on an RGB image, in one pass each way."""
