"""One sample from end to end: place, focus, generate, paste back, check."""
