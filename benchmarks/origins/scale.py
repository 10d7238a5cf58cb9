"""Measure the CPU time to rank generated incidents of 500 services."""

import time

from graphs.origins import rank
from tests.support.origins.synthetic import FAULTS, MONITORING, generate_case

SERVICE_COUNT = 500


def main() -> None:
    for name, monitoring in MONITORING.items():
        runs = []
        for fault in FAULTS:
            ranking_input = generate_case(0, name, fault, SERVICE_COUNT).ranking_input
            started = time.process_time()
            rank(ranking_input)
            runs.append((time.process_time() - started, len(ranking_input.series)))
        seconds, series_count = max(runs)
        print(
            f"{name:10} slowest of {len(runs)}: {seconds:.2f} s for "
            f"{series_count} series of {monitoring.sample_count} samples"
        )


if __name__ == "__main__":
    main()
