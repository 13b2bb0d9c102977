"""Measures the product beside its baseline, and exits 1 if a row falls short. See docs/performance.md."""

import argparse
import dataclasses
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.parts import ON_A_CPU, ON_A_GPU, PARTS, measure
from vft_trainer.supervisor.environment import with_library_defaults


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all for this device but scan"
    )
    parser.add_argument("--json", type=Path, default="bench.json", help="where the rows go (%(default)s)")
    arguments, gpu = parser.parse_args(), torch.cuda.is_available() and torch.cuda.get_device_name()
    parts, rows = arguments.parts or list(ON_A_GPU if gpu else ON_A_CPU), []
    for part in parts:
        if part not in PARTS or (part in ON_A_GPU and not gpu):
            parser.error(f"{part} needs a GPU" if part in PARTS else f"there is no part {part}")
    os.environ |= with_library_defaults(cores=torch.get_num_threads())  # As the supervisor would.
    for part in parts:
        # A process each, because attention kernels, process groups and peaks of memory belong to one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(measure, *PARTS[part]).result()
        print(*found, sep="\n", flush=True)
        rows += [{"part": part, **dataclasses.asdict(row), "met": row.met} for row in found]
        machine = {"gpu": gpu or None, "threads": torch.get_num_threads(), "torch": torch.__version__}
        arguments.json.write_text(json.dumps(machine | {"rows": rows}, indent=2))
    return int(not all(row["met"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
