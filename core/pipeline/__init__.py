"""The one pipeline behind the nodes, the command line, the Python API and the benchmarks."""
