"""An image apart from its exposure."""
