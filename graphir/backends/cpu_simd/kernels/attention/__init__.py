"""Attention that reads keys and values where they lie, and keeps a few scores at a time.

The queries of all the heads that share a head of keys are that head's *rows*. They meet the keys
block by block, and what they have summed is rescaled whenever a larger score turns up.
"""
