"""Score the verifier on true and on falsified statements: python -m benchmarks.models.planting"""

import asyncio
from collections import Counter

from tests.support.verifier_trials import run_trials


async def main() -> None:
    trials = [trial for seed in range(500) for trial in await run_trials(seed)]
    totals = Counter((trial.is_true, trial.kind) for trial in trials)
    kept_counts = Counter((trial.is_true, trial.kind) for trial in trials if trial.is_kept)
    for (is_true, kind), total in sorted(totals.items()):
        print(f"{'True' if is_true else 'False'} {kind}: {kept_counts[is_true, kind]:,} of {total:,} kept")
    for trial in [trial for trial in trials if trial.is_kept != trial.is_true][:20]:
        print(trial)


if __name__ == "__main__":
    asyncio.run(main())
