"""One sample from end to end: place, focus, generate, label, paste back, check."""
