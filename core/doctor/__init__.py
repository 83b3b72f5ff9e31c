"""Checks that Flawsmith works on this machine, with the user's own checkpoint."""
