"""The iterated quadratic luminance curve."""
