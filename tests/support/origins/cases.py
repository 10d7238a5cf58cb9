"""Read incidents stored as SET/ID/case.json and SET/ID/metrics.csv.gz, with an optional SET/answers.csv."""

import csv
import gzip
import json
import math
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from graphs.models.origins import RankingInput, SignalSeries


class OriginCase(NamedTuple):
    dataset: str
    id: str
    ranking_input: RankingInput
    origin: str | None  # None if the case is unlabelled


def read_cases(directory: Path) -> Iterator[OriginCase]:
    """Yield each case in or below `directory`."""
    answers: dict[Path, dict[str, str]] = {}
    for case_directory in sorted(path.parent for path in _find_case_files(directory.resolve())):
        if case_directory.parent not in answers:
            answers[case_directory.parent] = _read_answers(case_directory.parent / "answers.csv")
        yield OriginCase(
            case_directory.parent.name,
            case_directory.name,
            read_ranking_input(case_directory),
            answers[case_directory.parent].get(case_directory.name),
        )


def _find_case_files(directory: Path) -> list[Path]:
    # Use a fixed depth, because a recursive glob does not follow symbolic links to data sets.
    return [path for depth in range(4) for path in directory.glob("*/" * depth + "case.json")]


def read_ranking_input(case_directory: Path) -> RankingInput:
    case = json.loads((case_directory / "case.json").read_text(encoding="utf-8"))
    return RankingInput(
        alert_time=float(case["alert_time"]),
        alert_service=case.get("alert_service") or "",
        step=float(case.get("step_seconds") or 60),
        calls=[(caller, callee) for caller, callee in case.get("calls") or ()],
        series=_read_series(case_directory / "metrics.csv.gz"),
    )


def _read_series(path: Path) -> list[SignalSeries]:
    samples: dict[tuple[str, str, str, str], dict[float, float]] = defaultdict(dict)
    try:
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if not row.get("service"):
                    continue
                # A series without one valid sample is kept, so that its service is still ranked.
                series = samples[row["service"], row.get("signal") or "", row.get("pod") or "", row.get("callee") or ""]
                time, value = _parse_number(row.get("time")), _parse_number(row.get("value"))
                if math.isfinite(time) and math.isfinite(value):
                    series[time] = value
    except (OSError, EOFError, zlib.error) as error:
        print(f"{path}: {error}; ranking with what was read", file=sys.stderr)
    return [
        SignalSeries(service, signal, sorted(values), [values[time] for time in sorted(values)], pod, callee)
        for (service, signal, pod, callee), values in samples.items()
    ]


def _parse_number(text: str | None) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def _read_answers(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    with path.open(encoding="utf-8", newline="") as file:
        return {row["id"]: row["origin_service"] for row in csv.DictReader(file)}
