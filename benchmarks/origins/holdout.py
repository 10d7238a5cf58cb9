"""Leave-one-set-out validation: select the tuning by grid search on the other sets, and score the held-out set."""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

from graphs.origins import rank
from graphs.origins.tuning import Tuning
from tests.support.origins.cases import read_cases
from tests.support.origins.scores import RankingScore

# Each parameter at half and at twice its default. The default is excluded, because it was tuned on all sets.
GRID = [Tuning(*values) for values in product(*((value / 2, value * 2) for value in Tuning()))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.origins.holdout", description=__doc__)
    parser.add_argument("directory", type=Path)
    scores: dict[str, dict[Tuning, RankingScore]] = defaultdict(lambda: defaultdict(RankingScore))
    for case in read_cases(parser.parse_args().directory):
        for tuning in GRID if case.origin else ():
            scores[case.dataset][tuning].add_ranking(rank(case.ranking_input, tuning), case.origin)
    if len(scores) < 2:
        parser.error("this needs two sets with answers")

    def pool_scores(tuning: Tuning, excluded_set: str = "") -> RankingScore:
        return sum((by_tuning[tuning] for name, by_tuning in scores.items() if name != excluded_set), RankingScore())

    def select_tuning(excluded_set: str) -> Tuning:
        return max(
            GRID,
            key=lambda tuning: (
                pool_scores(tuning, excluded_set).top_1_count,
                pool_scores(tuning, excluded_set).top_3_count,
            ),
        )

    held_out = RankingScore()
    for name in scores:
        chosen = select_tuning(name)
        held_out += scores[name][chosen]
        print(f"{name:16} {scores[name][chosen]}  {chosen}")
    print(f"{'pooled':16} {held_out}")
    by_accuracy = sorted(map(pool_scores, GRID), key=lambda score: score.top_1_count)
    print(f"{'worst of grid':16} {by_accuracy[0]}\n{'best of grid':16} {by_accuracy[-1]}")


if __name__ == "__main__":
    main()
