"""`install` puts this folder on `sys.path`, which `multiprocessing` hands to new processes.

There, each of these modules calls `install` again, which puts graphir's in its place.
"""
