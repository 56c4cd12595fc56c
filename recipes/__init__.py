"""The shipped recipe files."""
