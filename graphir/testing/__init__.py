"""The test kit for backends. `docs/backends.md` shows how to use it."""
