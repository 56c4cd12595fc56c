"""Between a video frame's three planes of integers and RGB floats."""
