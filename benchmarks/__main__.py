"""Time every interface on the lab: lab/recipe.sh run .venv/bin/python -m benchmarks"""

import argparse
import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.profiling import PY_SPY
from benchmarks.speed.suite import GROUPS, run_suite
from benchmarks.speed.table import render_json, render_markdown
from lab import cluster


def parse_groups(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in GROUPS]:
        raise argparse.ArgumentTypeError(f"no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    return names


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, with every run's figure")
    parser.add_argument("--only", type=parse_groups, default=GROUPS, metavar="GROUP,...", help=", ".join(GROUPS))
    parser.add_argument(
        "--runs", type=parse_count, default=15, help="warm runs; slow measures take fewer (default: 15)"
    )
    parser.add_argument("--incidents", type=parse_count, default=5000, help="for the group endurance (default: 5000)")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="profile webhooks and clicks; stacks go there")
    options = parser.parse_args()
    if options.profile and not PY_SPY.exists():
        parser.error("--profile needs py-spy: pip install py-spy")
    try:
        cluster.get_state_directory()
    except cluster.NotInLab as error:
        parser.error(str(error))

    finished = False
    with TemporaryDirectory(prefix="triaged-benchmark-") as directory, suppress(KeyboardInterrupt):
        benchmark = BenchmarkContext(Path(directory), options.runs, options.incidents, options.profile)
        asyncio.run(run_suite(benchmark, options.only))
        finished = True
    print(render_json(benchmark.results) if options.json else render_markdown(benchmark.results))
    sys.exit(0 if finished and not benchmark.results.failures else 1)


if __name__ == "__main__":
    main()
