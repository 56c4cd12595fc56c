"""Channel attention from pooled features, and the ReLU after it."""
