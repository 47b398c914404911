"""From a partition's layers to a table of kernel calls."""
