"""The logarithm of the mean of the channels."""
