"""`diff`: the first layer at which two ways to run a model part."""
