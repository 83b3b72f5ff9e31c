"""The product: everything that the nodes, the command line and the Python API share."""
