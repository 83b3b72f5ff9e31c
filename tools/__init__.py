"""Tools for Flawsmith's developers: benchmarks, training the sandbox model, and writing the manual."""
