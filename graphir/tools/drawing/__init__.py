"""`draw`: a graph as boxes and arrows."""
