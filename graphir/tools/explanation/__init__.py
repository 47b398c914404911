"""`explain`: where each layer runs and why, as text or as a page."""
