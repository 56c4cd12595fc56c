"""What every layer shares: errors, files, option checking and devices."""
