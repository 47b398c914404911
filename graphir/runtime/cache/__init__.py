"""Whole compiled programs, kept between processes. `docs/cache.md` says what is checked."""
