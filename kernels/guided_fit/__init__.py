"""The coefficients of the guided filter."""
