"""A residual that spares white, pixel-shuffled on the way."""
