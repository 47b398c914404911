"""Shows what a model does. `docs/tools.md` has examples."""
