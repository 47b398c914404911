"""`python -m benchmarks.decoders.memory ENGINE FILE`: MiB after a short chat, and at most."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.decoders import engines

if __name__ == "__main__":
    engine = getattr(engines, sys.argv[1])(Path(sys.argv[2]), 1)
    for count in (16, *[1] * 32):
        engine.feed(np.arange(100, 100 + count))
    lines = Path("/proc/self/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    now, peak = (int(status[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM"))
    print(f"{now:.0f} ({peak:.0f})")
