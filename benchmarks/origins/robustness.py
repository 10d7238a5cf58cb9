"""Score the ranking on ablated copies of labelled incidents, and on generated incidents."""

import argparse
import random
from collections import defaultdict
from pathlib import Path

from benchmarks.origins.ablations import ABLATIONS, truncate_before_fault
from graphs.origins import rank
from tests.support.origins.cases import read_cases
from tests.support.origins.scores import RankingScore
from tests.support.origins.synthetic import FAULTS, MONITORING, generate_case

SEEDS = range(100, 120)  # disjoint from the seeds used during development


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.origins.robustness", description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", help="without it, only generated incidents")
    directory = parser.parse_args().directory
    scores: dict[str, RankingScore] = defaultdict(RankingScore)
    for case in read_cases(directory) if directory else ():
        if case.origin:
            for name, ablate in ABLATIONS.items():
                scores[name].add_ranking(rank(ablate(case.ranking_input, random.Random(case.id))), case.origin)
            scores["before the fault"].add_ranking(rank(truncate_before_fault(case.ranking_input)), None)
    for monitoring in MONITORING:
        for fault in (*FAULTS, None):
            for seed in SEEDS:
                case = generate_case(seed, monitoring, fault)
                ranking = rank(case.ranking_input)
                for name in (f"{monitoring} signals", f"{fault} fault") if fault else ("healthy",):
                    scores[f"generated, {name}"].add_ranking(ranking, case.origin)
    for name, score in scores.items():
        print(f"{name:30} {score}")


if __name__ == "__main__":
    main()
