"""A session's runs as a trace that Chrome and Perfetto show."""

import json
import os
import threading
import time
from pathlib import Path


class Trace:
    """Has an event for each run. `graphir profile` times the layers."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._origin = time.perf_counter()
        self._events: list[dict[str, object]] = []

    def add_run(self, started: float) -> None:
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        when = {
            "ts": round((started - self._origin) * 1e6),
            "dur": round((time.perf_counter() - started) * 1e6),
        }
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", **where, **when})

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events), encoding="utf-8")
        return self._path
