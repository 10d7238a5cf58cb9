"""Print the score of each question set and each missed question. Exit with status 1 if any answer is wrong."""

import asyncio
import sys
from collections import Counter

from benchmarks.questions import held_out, regression
from benchmarks.questions.history import open_incident_history
from tests.support.questions import near_misses
from tests.support.questions.scoring import grade_cases

QUESTION_SETS = {"known": regression.CASES, "tricky": near_misses.CASES, "unseen": held_out.CASES}


async def main() -> int:
    wrong_count = 0
    for name, cases in QUESTION_SETS.items():
        async with open_incident_history() as history:
            results = await grade_cases(cases, history)
        for kind, answerable in (("answerable", True), ("to be declined", False)):
            grades = Counter(grade for case, _, grade in results if bool(case.expectations) == answerable)
            counts = ", ".join(f"{grades[grade]} {grade}" for grade in ("right", "declined", "wrong"))
            if grades:
                print(f"{name}, {grades.total()} {kind}: {counts}")
            wrong_count += grades["wrong"]
        for case, reply, grade in results:
            if grade != ("right" if case.expectations else "declined"):
                print(f"  {grade}: {case.text} -> {reply.reason or [part.headline for part in reply.results]}")
    return int(wrong_count > 0)


sys.exit(asyncio.run(main()))
