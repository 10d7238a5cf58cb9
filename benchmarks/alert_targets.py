"""Run the target resolver on a file of cases: `python -m benchmarks.alert_targets FILE`. Print one JSON object that
maps case ids to answers. Print the score of the labelled cases to standard error."""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from graphs.models.run import Subject
from graphs.targets import resolve_target
from tests.support.alert_targets import Json, build_reader, is_correct_answer, serialize_resolution


async def resolve_cases(cases: Json) -> dict[str, Json]:
    reader, cluster = build_reader(cases["inventory"]), cases["inventory"].get("cluster")
    return {
        case["id"]: serialize_resolution(await resolve_target(Subject(labels=case["labels"]), reader, cluster))
        for case in cases["cases"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    cases = json.loads(parser.parse_args().file.read_text())
    answers = asyncio.run(resolve_cases(cases))
    print(json.dumps(answers, indent=1))
    if scored := [case for case in cases["cases"] if "expect" in case]:
        missed = [case["id"] for case in scored if not is_correct_answer(answers[case["id"]], case["expect"])]
        print(f"{len(scored) - len(missed)} of {len(scored)} right", *missed, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
