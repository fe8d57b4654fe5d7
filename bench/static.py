"""What the tracer costs a static program. Each figure is of the whole run, with its start."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

from experiments import Figure, Setup, ratio

WORKLOADS: list[tuple[str, list[str], float | None]] = [
    ("Static: compute", ["compute"], 1.02),
    ("Static: read 4 KiB at a time", ["read", "4096"], None),
    ("Static: write 4 KiB at a time", ["write", "4096"], None),
    ("Static: write 64 KiB at a time", ["write", "65536"], None),
]


def static_programs(setup: Setup) -> Iterator[Figure]:
    program = setup.workload.with_name("static_workload")
    for name, arguments, target in WORKLOADS if program.exists() else []:
        for _ in range(setup.runs):
            # The host's speed drifts by more than the target allows, so the two take turns.
            best = [math.inf, math.inf]
            for _ in range(2):
                with setup.fresh_job() as job:
                    command: list[str | Path] = [program, *arguments]
                    for index, line in enumerate((command, job.wrap(command))):
                        start = time.perf_counter()
                        job.run(*line)
                        best[index] = min(best[index], time.perf_counter() - start)
            yield ratio(name, best[1], best[0], target)
