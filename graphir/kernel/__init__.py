"""The kernel language that code-generating backends share. Only `custom` is public.

A `Formula` says what to compute at one element, a `View` where a tensor's elements lie, and a
`Nest` runs a formula over views. Nothing here knows an instruction set.
"""
