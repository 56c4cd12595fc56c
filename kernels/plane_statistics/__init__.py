"""Mean, variance and maximum of each plane."""
