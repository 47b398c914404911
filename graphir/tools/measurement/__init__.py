"""`profile`: the time of each layer, beside what the machine can do."""
