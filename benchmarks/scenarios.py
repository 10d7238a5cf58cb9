"""Measure the graph's accuracy on seeded variations of each scenario: python -m benchmarks.scenarios

The expectations are model-labelled. The benchmark measures the logic on the simulated fleet, not the adapters.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.scenario_trials import EXPECTED, run_trial

MIN_ACCURACY = 0.98


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scenarios", description=__doc__)
    parser.add_argument("--variations", type=int, default=50)
    parser.add_argument("--healthy", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    counts = dict.fromkeys(EXPECTED, options.variations) | {"healthy": options.healthy}
    runs = [(name, options.first_seed + n) for name, count in counts.items() for n in range(count)]
    with ProcessPoolExecutor() as pool:
        trials = list(pool.map(run_trial, *zip(*runs, strict=True), chunksize=10))

    totals = {
        field: Counter(result.name for result in trials if getattr(result, field))
        for field in ("right_action", "right_cause", "harmful")
    }
    print(f"{'':18}{'runs':>6}{'right action':>14}{'right cause':>13}{'harmful':>9}")
    for name, count in counts.items():
        print(
            f"{name:18}{count:6}{totals['right_action'][name]:14}{totals['right_cause'][name]:13}{totals['harmful'][name]:9}"
        )
    for trial in trials:
        if trial.harmful or not (trial.right_action and trial.right_cause):
            print(
                f"{trial.name}, seed {trial.seed}{', HARMFUL' if trial.harmful else ''}: {trial.description}",
                file=sys.stderr,
            )
    if totals["harmful"] or any(totals["right_action"][name] < count * MIN_ACCURACY for name, count in counts.items()):
        sys.exit("A proposal was harmful, or a scenario has under 98% right actions.")


if __name__ == "__main__":
    main()
