"""Normalise, scale, shift and rectify: once, in a loop, or with recorded statistics."""
