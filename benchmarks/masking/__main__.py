"""Score the masking rules: python -m benchmarks.masking [--show] [LOG...]

Each LOG is a text file or a gzipped CSV file with a `message` column. `--show` prints each miss and changed line.
"""

import argparse
import csv
import gzip
import time
from pathlib import Path

from graphs.masking import mask_secrets
from tests.support.masking.cases import DIRECTORY, find_false_masks, find_misses, load_cases


def read_log_lines(path: Path) -> list[str]:
    if path.name.endswith(".csv.gz"):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            return [row["message"] for row in csv.DictReader(file)]
    return path.read_text("utf-8", "replace").splitlines()


def print_result(title: str, lines: list[str], total_count: int, show_lines: bool) -> None:
    print(f"{title}: {len(lines):,} of {total_count:,}")
    for line in lines if show_lines else ():
        print(f"    {line!r}\n      -> {mask_secrets(line)!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true")
    parser.add_argument("logs", nargs="*", type=Path)
    arguments = parser.parse_args()
    for path in sorted(DIRECTORY.glob("*.txt")):
        templates, ordinary_lines = load_cases(path)
        print_result(f"{path.stem}, misses", find_misses(templates), len(templates), arguments.show)
        print_result(f"{path.stem}, false masks", find_false_masks(ordinary_lines), len(ordinary_lines), arguments.show)
    if lines := sorted({line for path in arguments.logs for line in read_log_lines(path)}):
        started_at = time.process_time()
        changed_lines = find_false_masks(lines)
        microseconds = (time.process_time() - started_at) / len(lines) * 1e6
        print_result(
            f"Distinct log lines changed ({microseconds:.1f} us each)", changed_lines, len(lines), arguments.show
        )


if __name__ == "__main__":
    main()
