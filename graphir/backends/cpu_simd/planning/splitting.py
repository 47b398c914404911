"""Dividing work among threads."""

BARRIER_CYCLES = 2000
"""What it costs to have threads wait for each other, and then read each other's results."""

# A thread's share is cut further, so that others can take over from one that falls behind.
_CHUNK_CYCLES = 200_000
_MOST_CHUNKS_PER_THREAD = 4


def useful_threads(cycles: float, threads: int) -> int:
    return max(1, min(threads, int(cycles // (1.5 * BARRIER_CYCLES))))


def chunks_per_thread(cycles: float, threads: int) -> int:
    if threads == 1:
        return 1
    return max(1, min(_MOST_CHUNKS_PER_THREAD, int(cycles / threads // _CHUNK_CYCLES)))


def even_ranges(whole: range, count: int) -> list[range]:
    """At most `count` pieces, none empty, whose lengths differ by at most 1."""
    count = min(count, len(whole))
    return [whole[len(whole) * at // count : len(whole) * (at + 1) // count] for at in range(count)]
