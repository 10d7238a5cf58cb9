"""Compare the ranking with BARO on the same loaded data, in CPU time. Needs `pip install fse-baro==0.2.2`."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas
from baro.root_cause_analysis import robust_scorer

from graphs.models.origins import RankingInput
from graphs.origins import rank
from graphs.origins.onset import get_default_onset
from tests.support.origins.cases import read_cases

REPEATS = 3


def build_data_frame(ranking_input: RankingInput) -> pandas.DataFrame:
    """Return a data frame with one column per series of `ranking_input`, named by the index of the series.

    Missing samples are filled, because BARO does not support them.
    """
    columns = {
        str(index): pandas.Series(series.values, series.times)
        for index, series in enumerate(ranking_input.series)
        if series.values
    }
    return pandas.DataFrame(columns).sort_index().ffill().bfill().copy().reset_index(names="time")


def measure_cpu_time(operation: Callable[[], Any]) -> tuple[Any, float]:
    seconds = []
    for _ in range(REPEATS):
        started = time.process_time()
        result = operation()
        seconds.append(time.process_time() - started)
    return result, min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.origins.baro", description=__doc__)
    parser.add_argument("directory", type=Path)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for case in read_cases(parser.parse_args().directory):
        ranking_input = case.ranking_input
        # BARO's time excludes building its data frame and detecting the onset, which is passed to it.
        baro_result, baro_seconds = measure_cpu_time(
            partial(robust_scorer, build_data_frame(ranking_input), inject_time=get_default_onset(ranking_input))
        )
        ranking, ranking_seconds = measure_cpu_time(partial(rank, ranking_input))
        top_series = [ranking_input.series[int(column)] for column in baro_result["ranks"][:1]]
        for name in ("pooled", case.dataset):
            totals[name].update(
                cases=1,
                our_microseconds=round(1e6 * ranking_seconds),
                their_microseconds=round(1e6 * baro_seconds),
                we_are_right=int(ranking.candidates[0].service == case.origin),
                they_are_right=sum((series.callee or series.service) == case.origin for series in top_series),
            )
    for name, total in totals.items():
        mean = {key: value / total["cases"] for key, value in total.items()}
        print(
            f"{name:16} triaged {mean['our_microseconds'] / 1000:5.1f} ms, top-1 {mean['we_are_right']:.2f}   "
            f"BARO {mean['their_microseconds'] / 1000:6.1f} ms, top-1 {mean['they_are_right']:.2f}   "
            f"{mean['their_microseconds'] / mean['our_microseconds']:.1f} times as fast"
        )


if __name__ == "__main__":
    main()
