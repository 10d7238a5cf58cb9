"""Runs the stress suites. Exits with 1 on any data loss, duplicate action or missed target."""

import argparse
import asyncio
import importlib
import sys
import time

from stress.measurements import DATABASES, Measurement, SuiteOptions, format_table

# Each is a module of this package, with `async def run_suite(options: SuiteOptions) -> list[Measurement]`.
SUITES = [
    "crashes",
    "replicas",
    "storm",
    "faults",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stress", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--short", action="store_true", help="a sample that takes about three minutes")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample and the random points (default: 0)")
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the trials whose name contains this")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"unknown suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    options = SuiteOptions(
        arguments.short, arguments.seed, (arguments.database,) if arguments.database else DATABASES, arguments.only
    )

    all_measurements: list[Measurement] = []
    for name in arguments.suites or SUITES:
        started = time.monotonic()
        measurements = asyncio.run(importlib.import_module(f"stress.{name}").run_suite(options))
        title = f"{name} (seed {options.seed}, {time.monotonic() - started:.0f} s)"
        print(
            format_table(title, measurements) if measurements else f"{name}: nothing to run with these options",
            end="\n\n",
            flush=True,
        )
        all_measurements += measurements
    sys.exit(0 if all_measurements and all(measurement.passed for measurement in all_measurements) else 1)


if __name__ == "__main__":
    main()
