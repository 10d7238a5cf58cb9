"""Time the history lookup, the statistics and the runbook search at maximum size.

Usage: python -m benchmarks.memory [URL]

URL names an empty database. The default is a temporary SQLite file.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bot.store import Store, schema
from bot.store.history import SELECT_SIMILAR
from graphs.models.cluster import Target
from graphs.models.run import Subject
from integrations.runbooks import files
from integrations.runbooks.index import RunbookIndex

INCIDENT_COUNT, BATCH_SIZE = 100_000, 2_000
CAUSES = ("stuck_pods", "bad_revision", "overloaded", "dependency_down", "bad_node")
BUSIEST_TARGET = Target(namespace="shop", kind="Deployment", name="service-0")


def insert_incidents(db, incident_ids: range, rng: random.Random) -> None:
    """Insert an incident, a verdict and a fix for each of `incident_ids`.

    Half of the incidents have the same workload and cause, which is the worst case for the history lookup.
    """
    incidents, verdicts, fixes = [], [], []
    for incident_id in incident_ids:
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=incident_id)
        is_busiest = incident_id % 2 == 0
        target = (
            BUSIEST_TARGET
            if is_busiest
            else BUSIEST_TARGET.model_copy(update={"name": f"service-{rng.randrange(1, 500)}"})
        )
        identity = {"id": incident_id, "cluster": "prod"}
        times = dict.fromkeys(("opened_at", "last_activity_at", "closed_at", "rerun_at"), at)
        incidents.append(
            identity | times | {"owner": "server", "subject": Subject(target=target), "priority": 0, "version": 1}
        )
        verdict_key = {"workload": target.path, "cause": CAUSES[0] if is_busiest else rng.choice(CAUSES), "at": at}
        feedback = {"marked_right": int(rng.random() < 0.3), "marked_wrong": int(rng.random() < 0.05)}
        details = {
            "headline": "3 of 12 pods are failing",
            "origin": "",
            "severe": True,
            "is_grouped": rng.random() < 0.1,
        }
        verdicts.append(identity | verdict_key | feedback | details | {"incident_id": incident_id})
        result = {"action": "restart", "outcome": rng.choice(("fixed", "no_help", "unverified")), "relapsed": False}
        fixes.append({"id": str(incident_id), "verdict_id": incident_id, "at": at} | result)
    for table, rows in ((schema.incidents, incidents), (schema.verdicts, verdicts), (schema.fixes, fixes)):
        db.execute(table.insert(), rows)


async def time_operation(name: str, operation, runs: int = 15) -> None:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        await operation()
        seconds.append(time.perf_counter() - start)
    print(f"{name}: {statistics.median(seconds) * 1000:,.1f} ms, median of {runs}")


async def main(directory: Path, url: str) -> None:
    rng = random.Random(0)
    with closing(Store(url)) as store:
        for first in range(1, INCIDENT_COUNT, BATCH_SIZE):
            await store.database.run_transaction(
                "write", lambda db, at=first: insert_incidents(db, range(at, at + BATCH_SIZE), rng)
            )
        parameters = {"cluster": "prod", "workload": BUSIEST_TARGET.path, "origin": "", "incident": INCIDENT_COUNT}
        await time_operation(
            "card, 50,000 alike",
            lambda: store.history._load_verdicts(SELECT_SIMILAR, parameters | {"cause": CAUSES[0]}),
        )
        await time_operation(
            "card, none alike", lambda: store.history._load_verdicts(SELECT_SIMILAR, parameters | {"cause": CAUSES[1]})
        )
        await time_operation("past incidents", lambda: store.history.load_severe_verdicts(BUSIEST_TARGET, 100))
        await time_operation("counts", store.stats.compute_stats, runs=5)

    words = [f"word{number}" for number in range(20_000)]
    for number in range(files.MAX_FILES):
        sections = (f"## {rng.choice(words)}\n\n{' '.join(rng.choices(words, k=80))}\n" for _ in range(5))
        (directory / f"{number}.md").write_text("\n".join(sections)[: files.MAX_TOTAL_BYTES // files.MAX_FILES])
    index = RunbookIndex(directory)
    await time_operation("runbooks at both limits, first search", lambda: index.search_passages("word1 word2"), runs=1)
    await time_operation("runbooks, later searches", lambda: index.search_passages("word1 word2"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), sys.argv[1] if sys.argv[1:] else f"sqlite:///{temporary}/triaged.db"))
