"""From a graph to programs. A model that is in the cache imports none of this."""
