"""O2MAG."""
