"""Products on the matrix unit of Intel's server cores."""
