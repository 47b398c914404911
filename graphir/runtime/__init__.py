"""From a graph to answers: compiling, scheduling and calling."""
