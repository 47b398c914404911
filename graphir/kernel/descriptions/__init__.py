"""Each kind of layer as a script of nests. `describe` picks among them."""
