"""Text, markup and pictures, in which no name from a model can do harm."""
