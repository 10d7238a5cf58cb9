"""The formats of checkpoints and recordings."""

from datetime import UTC, datetime
from typing import get_args, get_type_hints

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt, Overwrite, Send
from pydantic import ValidationError

from graphs import recordings
from graphs.incident.serializer import CHECKPOINT_TYPES, CheckpointSerializer
from graphs.incident.state import TriageState
from graphs.models.base import Model
from graphs.models.fix import Decision, Person, Plan
from graphs.models.recording import Recording
from graphs.models.upgrade import FORMAT_VERSION, STEPS, upgrade_fields
from tests.stored import ARCHIVES, FORMAT_1_ARCHIVES, RELEASE, load_archive
from tests.stored.shapes import SHAPE_FILE, describe_stored_fields

DECISION = Decision(
    kind="approved",
    at=datetime(2027, 1, 1, tzinfo=UTC),
    by=Person(id="U0ALICE", name="alice"),
    selected_pod_uids=frozenset({"uid-1"}),
)
FIELDS = DECISION.model_dump(mode="json")


def load_tagged_decision(fields, **tags):
    tagged = {"$type": "Decision", "version": FORMAT_VERSION, "fields": fields} | tags
    return CheckpointSerializer().loads_typed(JsonPlusSerializer().dumps_typed(tagged))


def test_stored_fields_match_format_version():
    """Check that the stored models have the fields recorded in `SHAPE_FILE`.

    On failure, restore the field, or increment `FORMAT_VERSION`, add its `STEPS` and a migration for the rows, and run
    `pytest tests/bot/capture_fixtures.py`. Only a new `Literal` value needs no new format version.
    """
    recorded, current = set(SHAPE_FILE.read_text().splitlines()), describe_stored_fields()
    assert recorded - current == set()
    assert {line for line in current - recorded if " = " not in line} == set()


def test_current_format_version_has_steps_and_fixtures():
    assert list(STEPS) == list(range(1, FORMAT_VERSION))
    assert Recording.model_fields["version"].default == FORMAT_VERSION
    assert f"format-{FORMAT_VERSION}" in ARCHIVES


def test_upgraded_plan_keeps_fingerprint_of_released_version():
    fields = load_archive(RELEASE)["sqlite.filled"]["state"]["plan"]
    assert Plan.model_validate(upgrade_fields("Plan", fields, 1)).fingerprint == "046b8f4b42ebdc0f"


def test_every_triage_state_model_is_listed_in_checkpoint_types():
    hints = get_type_hints(TriageState).values()
    types = [member for hint in hints for member in get_args(hint) or [hint]]
    assert {member for member in types if issubclass(member, Model)} <= set(CHECKPOINT_TYPES.values())


@pytest.mark.parametrize(
    "value",
    [DECISION, {"key": [DECISION]}, Interrupt(DECISION, "id"), Overwrite(DECISION), Send("node", DECISION)],
    ids=["model", "containers", "interrupt", "overwrite", "send"],
)
def test_checkpoint_round_trips_without_module_path(value):
    serializer = CheckpointSerializer()
    encoding, data = serializer.dumps_typed(value)
    assert serializer.loads_typed((encoding, data)) == value
    assert b"graphs" not in data


def test_checkpoint_rejects_unlisted_model():
    with pytest.raises(KeyError, match="Person"):
        CheckpointSerializer().dumps_typed(DECISION.by)


def test_checkpoint_rejects_missing_field_that_has_default():
    with pytest.raises(ValueError, match=r"Decision\.selected_pod_uids"):
        load_tagged_decision({name: value for name, value in FIELDS.items() if name != "selected_pod_uids"})


def test_checkpoint_rejects_unknown_field():
    with pytest.raises(ValidationError, match="only"):
        load_tagged_decision(FIELDS | {"only": ["uid-1"]})


@pytest.mark.parametrize("tags", [{"$type": "Unknown"}, {"version": FORMAT_VERSION + 1}])
def test_checkpoint_rejects_unknown_type_or_later_version(tags):
    with pytest.raises(ValueError, match="unsupported type"):
        load_tagged_decision(FIELDS, **tags)


@pytest.mark.parametrize("archive", FORMAT_1_ARCHIVES)
def test_version_1_recordings_replay_to_same_verdict_and_plan(archive):
    for scenario, fixture in load_archive(archive)["recordings"].items():
        verdict, plan = recordings.replay(Recording.model_validate(fixture["recording"]))
        expected = fixture["replay"]
        assert verdict.cause == expected["cause"], scenario
        assert [suspect.name for suspect in verdict.suspects] == expected["suspects"], scenario
        assert len(verdict.blockers) == len(expected["blockers"]), scenario
        assert (plan.action if plan else "none") == expected["action"], scenario


def test_version_1_recording_with_gap_gets_no_plan():
    fields = load_archive(RELEASE)["recordings"]["stuck-pods"]["recording"]
    readings = fields["readings"] | {"budgets": None, "gaps": [{"what": "budgets", "reason": "Forbidden"}]}
    _, plan = recordings.replay(Recording.model_validate(fields | {"readings": readings}))
    assert plan is None


@pytest.mark.parametrize("readings", [[], "text", {"gaps": [1]}, {"gaps": [{}]}, {"pods": [{"containers": 1}]}])
def test_malformed_version_1_recording_fails_validation(readings):
    fields = load_archive(RELEASE)["recordings"]["stuck-pods"]["recording"]
    with pytest.raises(ValidationError):
        Recording.model_validate(fields | {"readings": readings})
