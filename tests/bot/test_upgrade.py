"""Databases that an earlier version wrote migrate without data loss, and their paused runs resume."""

import gzip
import json
import logging
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python
from sqlalchemy import inspect, select

from bot.errors import UsageError
from bot.incidents.explanations import compute_verdict_hash
from bot.incidents.lifecycle import compute_incident_key
from bot.incidents.runner import CHECKPOINT_LOST_MESSAGE
from bot.store import Store, schema
from bot.store.database import Database, create_driver
from bot.store.incidents import load_incident
from bot.store.migrations import list_revisions, read_revision
from graphs.models.recording import Recording
from integrations.kubernetes import lease
from tests.bot.cli_runner import run_cli
from tests.stored import ARCHIVES, FORMAT_1_ARCHIVES, RELEASE, list_leaves, restore_database
from tests.stored.positions import POSITIONS, TWO_APPROVER_POSITIONS, run_to_position

RENAMED_TABLES = {
    "posts": "chat_messages",
    "notes": "thread_replies",
    "digested": "digest_entries",
    "bulletins": "inspection_digests",
    "tokens": "token_usage",
}


def pytest_generate_tests(metafunc):
    """Parametrize `archive` and `position` with every position of `RELEASE`.

    To save time, the other archives get only the position `verify`, unless `--postgres` is set.
    """
    if "position" in metafunc.fixturenames:
        resumes_all = metafunc.config.getoption("--postgres")
        cases = [
            (archive, position)
            for archive in ARCHIVES
            for position in POSITIONS
            if resumes_all or archive == RELEASE or position == "verify"
        ]
        metafunc.parametrize(("archive", "position"), cases)


def list_lost_values(old, new):
    """Return the (path, value) leaves of `old` whose value is not in `new`, ignoring booleans.

    Comparing values is enough, because every string and number in a `filled` fixture is distinct.
    """
    new_values = {value for _, value in list_leaves(to_jsonable_python(new))}
    return [
        (path, value) for path, value in list_leaves(old) if not isinstance(value, bool) and value not in new_values
    ]


def collect_normalized_leaves(document):
    """Return the (path, value) leaves of `document`, with list indexes removed from the paths of set-valued fields."""
    return {(re.sub(r"(convicted_by|only)\[\d+]", r"\1", path), value) for path, value in list_leaves(document)}


def build_lease(annotations):
    metadata = {"name": "lock", "uid": "1", "resourceVersion": "1", "annotations": annotations}
    return lease.LeaseObject.model_validate({"metadata": metadata})


def read_database_revision(url):
    driver = create_driver(url, "")
    with driver.begin_transaction("read") as connection:
        revision = read_revision(connection)
    driver.engine.dispose()
    return revision


async def test_paused_run_resumes_after_upgrade(harness, database, monkeypatch, caplog, archive, position):
    await run_to_position(harness, position, monkeypatch)
    await harness.stop_bot()
    fleet, fixture = harness.fleet, restore_database(database, archive, position)
    stored_fixes = lease.parse_lock(build_lease({"triaged/fixes": fixture["lease_fixes"]})).fixes
    fleet.lock = fleet.lock.model_copy(update={"holder": fixture["holder"], "fixes": stored_fixes})
    for card in harness.slack.cards:  # the stored incident has another card, which this Slack server does not have
        harness.slack.delete_message(card)

    await harness.start_bot(second_approver=position in TWO_APPROVER_POSITIONS)
    if position.startswith(("locate", "ask_human")):
        assert (await harness.run_cli("approve", "1", "--yes", "--as", "U0BOB")).exit_code == 0
    await harness.advance_time(minutes=5, step=30)
    harness.slack.rejections.clear()

    report = (await harness.load_incident(1, load_all=True)).runs[0].report
    suspect_uids = [pod.uid for pod in sorted(report.verdict.suspects, key=lambda pod: pod.name)]
    expected_status, expected_uids = {
        "ask_human-first-approval": ("partly_fixed", suspect_uids[:2]),
        "recheck-selected-pods": ("partly_fixed", suspect_uids[1:2]),
        "report": ("stopped", [pod.uid for pod in report.plan.pods[:1]]),
    }.get(position, ("fixed", [pod.uid for pod in report.plan.pods]))
    assert report.status == expected_status
    assert report.applied_changes
    assert sorted(fleet.evicted) == sorted(expected_uids)
    assert len(report.decision.approvers) == (2 if position in TWO_APPROVER_POSITIONS else 1)
    assert len(fleet.lock.fixes) == 1
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("archive", FORMAT_1_ARCHIVES)
def test_migration_keeps_every_value_of_every_table(database, archive):
    old_rows = restore_database(database, archive, "filled")["rows"]
    with closing(Store(database)) as store, store.database.driver.begin_transaction("read") as connection:
        rows = {
            name: dict(connection.execute(select(table)).one()._mapping)
            for name, table in schema.metadata.tables.items()
        }
    rows["recordings"]["data"] = Recording.model_validate_json(gzip.decompress(rows["recordings"]["data"]))

    lost_values = [
        (name, *leaf)
        for name, row in old_rows.items()
        for leaf in list_lost_values(row, rows[RENAMED_TABLES.get(name, name)])
    ]
    assert [leaf for leaf in lost_values if leaf[1] not in (".data.version", ".news")] == []
    assert rows["digest_entries"]["pending_update"] == "mention"
    assert rows["chat_messages"]["provider"] == "slack"
    assert rows["runs"]["report"].location.lookup_failed
    old_selection = old_rows["runs"]["decision"]["only"]
    assert rows["runs"]["decision"].selected_pod_uids == set(old_selection)


@pytest.mark.parametrize("archive", FORMAT_1_ARCHIVES)
async def test_migration_keeps_every_value_of_checkpoint_and_pending_writes(database, archive):
    old_state = restore_database(database, archive, "filled")["state"]
    with closing(Store(database)) as store:
        async with store.database.driver.open_checkpointer() as checkpoints:
            saved = await checkpoints.aget_tuple({"configurable": {"thread_id": "filled"}})
    state = saved.checkpoint["channel_values"]
    state["__pregel_tasks"] = state["__pregel_tasks"][0].arg
    writes = {channel: value for _, channel, value in saved.pending_writes}
    writes["readings"] = writes["readings"].value
    writes["__pregel_tasks"] = writes["__pregel_tasks"].arg
    writes["__interrupt__"] = writes["__interrupt__"][0].value

    assert writes.keys() == old_state.keys()
    assert state == {
        channel: value for channel, value in writes.items() if channel not in ("__interrupt__", "__resume__")
    }
    for channel, value in writes.items():
        assert list_lost_values(old_state[channel], value) == [], channel
    assert state["decision"].selected_pod_uids == set(old_state["decision"]["only"])


@pytest.mark.parametrize("archive", FORMAT_1_ARCHIVES)
async def test_commands_print_same_json_after_migration(database, monkeypatch, archive):
    outputs = restore_database(database, archive, "history")["outputs"]
    monkeypatch.setenv("TRIAGED_DATABASE__URL", database)
    for command, expected in outputs.items():
        stdout = (await run_cli(*command.split())).stdout
        actual = [*map(json.loads, stdout.splitlines())] if command == "audit" else json.loads(stdout)
        assert collect_normalized_leaves(expected) - collect_normalized_leaves(actual) == set(), command


def test_migration_marks_incidents_without_target(database):
    restore_database(database, RELEASE, "history")
    with closing(Store(database)) as store, store.database.driver.begin_transaction("read") as connection:
        rows = connection.execute(select(schema.incidents.c.subject, schema.incidents.c.has_target)).all()
    assert {row.has_target for row in rows} == {True, False}
    assert all(row.has_target == bool(row.subject.target) for row in rows)


async def test_incident_keys_and_verdict_hashes_equal_those_of_release(database):
    restore_database(database, RELEASE, "history")
    with closing(Store(database)) as store:
        rows = await store.read(lambda db: db.execute(select(schema.incidents.c.key, schema.incidents.c.subject)).all())
        hashes = await store.read(lambda db: db.execute(select(schema.explanations)).all())
        incidents = [await store.read(load_incident, row.incident_id) for row in hashes]
    assert [compute_incident_key(row.subject) for row in rows] == [row.key for row in rows]
    open_hashes = {compute_verdict_hash(incident) for incident in incidents} - {None}
    assert open_hashes
    assert open_hashes <= {row.verdict_hash for row in hashes}


def test_failed_migration_changes_nothing(database, monkeypatch):
    def fail_conversion(*_):
        raise OSError("No space left on device")

    restore_database(database, RELEASE, "verify")
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="No space left"):
        patch.setattr("graphs.models.upgrade.apply_step", fail_conversion)  # called after the tables are renamed
        Store(database)
    assert read_database_revision(database) == list_revisions()[0]
    driver = create_driver(database, "")
    assert inspect(driver.engine).has_table("posts")
    driver.engine.dispose()
    Store(database).close()
    assert read_database_revision(database) == list_revisions()[-1]


async def test_migration_is_refused_while_earlier_server_runs(database, monkeypatch):
    restore_database(database, RELEASE, "verify")
    monkeypatch.setenv("TRIAGED_DATABASE__URL", database)
    server_driver = create_driver(database, "simulated")
    with server_driver.acquire_server_lock():
        result = await run_cli("incidents")
        with pytest.raises(UsageError, match="earlier version"):
            Store(database, "simulated")
    server_driver.engine.dispose()
    assert result.exit_code != 0
    assert "earlier version of `triaged serve`" in " ".join(result.output.split())
    assert read_database_revision(database) == list_revisions()[0]


def test_history_reader_rejects_outdated_database_without_migrating(database):
    restore_database(database, RELEASE, "verify")
    with pytest.raises(UsageError, match="earlier version's schema"):
        Database(create_driver(database, ""), migrate=False)
    assert read_database_revision(database) == list_revisions()[0]


@pytest.mark.sqlite
def test_undecodable_values_do_not_block_migration(database):
    restore_database(database, RELEASE, "verify")
    with closing(sqlite3.connect("triaged.db")) as connection, connection:
        connection.execute("UPDATE checkpoints SET checkpoint = x'c1'")
        connection.execute("UPDATE notes SET note = '{'")
    Store(database).close()
    assert read_database_revision(database) == list_revisions()[-1]


def test_helm_chart_declares_latest_schema_revision():
    template = (Path(__file__).parents[2] / "helm/triaged/templates/_upgrade.tpl").read_text()
    assert '{{- define "triaged.schemaRevision" -}}' + list_revisions()[-1] + "{{" in template


async def test_missing_checkpoint_stops_run_with_reason(harness, fleet):
    await harness.fail_three_pods()
    await harness.bot.runner.checkpoints.adelete_thread((await harness.load_incident(1)).run.id)
    await harness.click_button("Restart")
    assert (await harness.load_incident(1)).run.report.status == "stopped"
    assert CHECKPOINT_LOST_MESSAGE in harness.card.content
    assert fleet.evicted == []


@pytest.mark.sqlite
async def test_corrupt_checkpoint_stops_fix_and_reports_changes(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    with closing(sqlite3.connect("triaged.db")) as database, database:
        database.execute("UPDATE checkpoints SET checkpoint = x'c1'")
    await harness.advance_time(minutes=1)
    assert (await harness.load_incident(1)).run.report.status == "stopped"
    assert "evicted" in harness.card.content


def test_lease_annotations_with_fields_of_later_version_are_parsed():
    fix = {"holder": "run", "at": "2027-01-01T00:00:00Z", "later_field": 1}
    annotations = {"triaged/fixes": json.dumps([fix]), "triaged/pause": '{"reason": "Audit", "later_field": 1}'}
    assert lease.parse_lock(build_lease(annotations)).fixes[0].holder == "run"
    assert lease.parse_pause(build_lease(annotations)).reason == "Audit"
