"""Rank every case in a directory. Print one JSON line per case, and the scores of labelled cases to standard error."""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

from graphs.origins import rank
from tests.support.origins.cases import read_cases
from tests.support.origins.scores import RankingScore


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.origins", description=__doc__)
    parser.add_argument("directory", type=Path, help="a set of incidents, or a directory of sets")
    directory = parser.parse_args().directory
    by_set: dict[str, RankingScore] = defaultdict(RankingScore)
    pooled = RankingScore()
    has_cases = False
    for case in read_cases(directory):
        has_cases = True
        started = time.perf_counter()
        ranking = rank(case.ranking_input)
        ms = round(1000 * (time.perf_counter() - started), 3)
        names = [candidate.service for candidate in ranking.candidates]
        print(
            json.dumps({"set": case.dataset, "id": case.id, "ranking": names, "confident": ranking.confident, "ms": ms})
        )
        if case.origin:
            by_set[case.dataset].add_ranking(ranking, case.origin)
            pooled.add_ranking(ranking, case.origin)
    if not has_cases:
        parser.error(f"no case.json under {directory}")
    if pooled.case_count:
        for name, score in [*by_set.items(), ("pooled", pooled)]:
            print(f"{name:16} {score}", file=sys.stderr)


if __name__ == "__main__":
    main()
