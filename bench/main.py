"""Measures ckpt beside plain I/O, and beside DMTCP and CRIU if they are on the PATH."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import experiments
import files
import large
import mpi
import nodes
import static
from experiments import Figure, Setup, evict_and_restart
from report import Results, plot, table
from tools import TOOLS, Ckpt, Dmtcp, ToolFailedError

EXPERIMENTS: dict[str, Callable[[Setup], Iterator[Figure]]] = {
    "random": lambda s: evict_and_restart(s, "random", "random bytes", (0.9, 0.7, None)),
    "doubles": lambda s: evict_and_restart(s, "doubles", "doubles", (1.0, 0.7, 0.68)),
    "objects": lambda s: evict_and_restart(s, "objects", "small objects"),
    "sparse": lambda s: evict_and_restart(s, "sparse", "a sparse heap"),
    "cold": experiments.cold_restart,
    "tmpfs": experiments.on_tmpfs,
    "saves": experiments.save_and_go_on,
    "scale": experiments.scale,
    "pool": large.pool,
    "tree": large.tree,
    "slow-store": large.slow_store,
    "memory": experiments.memory,
    "tiny": experiments.tiny_job,
    "calls": experiments.call_overhead,
    "files": files.file_calls,
    "old-files": files.old_files,
    "make": files.make,
    "static": static.static_programs,
    "mpi": mpi.ping_pong,
    "nodes": nodes.between_nodes,
}
FOR_PEERS = {"random", "doubles", "cold", "saves", "pool", "tree", "slow-store", "tiny", "calls"}


def size_in_bytes(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9][0-9]*)([MG])(iB)?", text)):
        raise argparse.ArgumentTypeError("give a size such as 256M or 10G")
    return int(match[1]) << (20 if match[2] == "M" else 30)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--size", type=size_in_bytes, default="1G", help="of the heap (1G)")
    parser.add_argument("--runs", type=int, default=5, help="for each median (5)")
    parser.add_argument("--directory", type=Path, help="on the disk to measure (build/)")
    parser.add_argument("--plot", type=Path, help="a .png or .svg file (build/performance.png)")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--no-peers", action="store_true", help="leave out DMTCP and CRIU")
    return parser.parse_args()


def describe_host(size: int, runs: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{size / (1 << 30):g} GiB heap, medians of {runs}; {len(os.sched_getaffinity(0))} CPUs "
        f"({model[1] if model else 'unknown'}), Linux {platform.release().split('-')[0]}"
    )


def main() -> None:
    arguments = parse_arguments()
    build = arguments.build.resolve()
    os.environ["PATH"] = f"{build}/bin:{os.environ['PATH']}"
    tools = [
        tool for tool in TOOLS if tool.available() and (tool is Ckpt or not arguments.no_peers)
    ]
    results = Results([tool.name for tool in tools])
    directory = (arguments.directory or build).resolve()
    for name in arguments.only:
        for tool in tools if name in FOR_PEERS else [Ckpt]:
            print(f"Measuring {name} with {tool.name}", file=sys.stderr)
            runs = 1 if tool is Dmtcp else arguments.runs  # gzip takes half a minute for each.
            setup = Setup(tool, build / "bin/workload", directory, arguments.size, runs)
            try:
                for figure in EXPERIMENTS[name](setup):
                    results.add(tool.name, figure)
            except ToolFailedError as error:
                if tool is Ckpt:
                    sys.exit(str(error))
                print(f"{tool.name} failed: {error}", file=sys.stderr)

    title = describe_host(arguments.size, arguments.runs)
    print(f"{title}.\n\n{table(results)}")
    path = arguments.plot or build / "performance.png"
    plot(results, title, path)
    print(f"The plot is in {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
