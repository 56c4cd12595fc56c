"""An image averaged over a grid of equal cells."""
