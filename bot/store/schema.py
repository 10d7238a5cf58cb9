"""Table definitions. A change here needs a migration, and a test fails until it has one."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Column, Dialect, ForeignKey, Index, MetaData, Table, UniqueConstraint, true
from sqlalchemy.types import BigInteger, Boolean, DateTime, Integer, LargeBinary, String, Text, TypeDecorator

from bot.models.incident import AffectedService, ThreadReply
from bot.models.records import AuditEntry, DigestLine, IncidentEvent, NotificationBatch, Silence
from graphs.models.card import Card, Click
from graphs.models.cluster import Log
from graphs.models.fix import ClusterChange, Decision
from graphs.models.questions import Mention
from graphs.models.run import Alert, Report, Subject


class UtcTime(TypeDecorator[datetime]):
    """A datetime stored as naive UTC, because SQLite has no time zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class JsonModelType(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: BaseModel | None, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json()

    def process_result_value(self, value: str | None, dialect: Dialect) -> BaseModel | None:
        return None if value is None else self.model.model_validate_json(value)


metadata = MetaData()
# A busy server could exhaust 32 bits. SQLite autoincrements only an INTEGER column.
Id = BigInteger().with_variant(Integer, "sqlite")


def build_owner_column(
    table: str, nullable: bool = False, primary_key: bool = False, index: bool = False
) -> Column[Any]:
    """Return a foreign key column to `table` with ON DELETE CASCADE."""
    owner = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return Column(f"{table.removesuffix('s')}_id", owner, nullable=nullable, primary_key=primary_key, index=index)


inbox = Table(
    "inbox",
    metadata,
    Column("id", Id, primary_key=True),
    Column("received_at", UtcTime, nullable=False),
    Column("size", Integer, nullable=False),  # in alerts
    Column("payload", JsonModelType(NotificationBatch), nullable=False),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", Id, primary_key=True),
    Column("key", String, index=True),  # identifies the subject; only the latest incident per key can be open
    Column("owner", String, nullable=False),
    Column("cluster", String, nullable=False),
    Column("subject", JsonModelType(Subject), nullable=False),
    Column("opened_at", UtcTime, nullable=False),
    Column("last_activity_at", UtcTime, nullable=False),
    Column("closed_at", UtcTime, index=True),
    Column("rerun", String),
    Column("rerun_at", UtcTime, nullable=False),
    Column("recheck_at", UtcTime),
    Column("scheduled_at", UtcTime, index=True),
    Column("priority", Integer, nullable=False),
    Column("merged_into_id", Id),
    Column("origin", String, index=True),  # of its latest verdict, if that names one
    Column("parent_id", Id, index=True),
    Column("affected_service", JsonModelType(AffectedService)),  # set with `parent_id`
    Column("version", Integer, nullable=False),
    Column("unsent_since", UtcTime, index=True),  # set until Slack has this version
    Column("send_after", UtcTime),
    Column("has_target", Boolean, nullable=False, server_default=true()),  # whether `subject.target` is set
    sqlite_autoincrement=True,
)

dependencies = Table(
    "dependencies",
    metadata,
    build_owner_column("incidents", primary_key=True),
    Column("key", String, primary_key=True, index=True),  # path of a direct or transitive dependency
)

runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    build_owner_column("incidents"),
    Column("number", Integer, nullable=False),
    Column("reason", String, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("stage", String, nullable=False, index=True),  # checking, waiting, fixing or over
    Column("report", JsonModelType(Report), nullable=False),
    Column("first_approval", JsonModelType(Decision)),
    Column("decision", JsonModelType(Decision)),
    Column("stop_reason", Text),
    UniqueConstraint("incident_id", "number"),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("incidents", nullable=True),  # None until it is routed
    Column("fingerprint", String, nullable=False),
    Column("group_key", String),
    Column("received_at", UtcTime, nullable=False, index=True),
    Column("alert", JsonModelType(Alert), nullable=False),  # as received
    Column("name", String, nullable=False),  # these four columns copy fields of `alert` for queries
    Column("pod", String),
    Column("source", String, nullable=False),
    Column("starts_at", UtcTime, nullable=False),
    Column("firing", Boolean, nullable=False),
    Column("ends_at", UtcTime),
    Index("ix_alerts_fingerprint", "fingerprint", "id"),
    Index("ix_alerts_group", "group_key", "firing"),
    Index("ix_alerts_incident", "incident_id", "id"),
    Index("ix_alerts_kind", "incident_id", "firing", "name", "id"),
    Index("ix_alerts_pod", "incident_id", "pod"),
    sqlite_autoincrement=True,
)

clicks = Table(
    "clicks",
    metadata,
    Column("key", String, primary_key=True),
    Column("at", UtcTime, nullable=False),
    Column("click", JsonModelType(Click), nullable=False),
    Column("due_at", UtcTime, index=True),  # None once the click is processed and answered
    Column("acted", Boolean, nullable=False),
    Column("answer", JsonModelType(Card)),
)

questions = Table(
    "questions",
    metadata,
    Column("key", String, primary_key=True),
    Column("at", UtcTime, nullable=False),
    Column("mention", JsonModelType(Mention), nullable=False),
    Column("due_at", UtcTime, index=True),  # None once the answer is posted
    Column("answer", JsonModelType(Card)),
)

changes = Table(
    "changes",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("runs"),
    Column("wave", Integer, nullable=False),
    Column("uid", String, nullable=False),
    Column("change", JsonModelType(ClusterChange), nullable=False),
    UniqueConstraint("run_id", "wave", "uid"),
)

logs = Table(
    "logs",
    metadata,
    build_owner_column("runs", primary_key=True),
    Column("name", String, primary_key=True),
    Column("log", JsonModelType(Log), nullable=False),
)

recordings = Table(
    "recordings",
    metadata,
    build_owner_column("runs", primary_key=True),
    Column("at", UtcTime, nullable=False, index=True),
    Column("data", LargeBinary, nullable=False),  # gzipped JSON
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("incidents"),
    Column("cluster", String, nullable=False),
    Column("workload", String, nullable=False),
    Column("cause", String, nullable=False),
    Column("origin", String, nullable=False),  # empty if it names none
    Column("headline", Text, nullable=False),
    Column("at", UtcTime, nullable=False),  # when the incident first had this verdict
    Column("severe", Boolean, nullable=False),
    Column("is_grouped", Boolean, nullable=False),  # under a parent incident
    Column("marked_right", Integer, nullable=False),  # these two count its rows in `feedback`
    Column("marked_wrong", Integer, nullable=False),
    UniqueConstraint("incident_id", "cause", "origin"),
    Index("ix_verdicts_alike", "workload", "cause", "origin", "cluster", "incident_id"),
    Index("ix_verdicts_workload", "workload", "incident_id"),
)

fixes = Table(
    "fixes",
    metadata,
    Column("id", String, primary_key=True),  # of its run
    build_owner_column("verdicts", index=True),
    Column("action", String, nullable=False),
    Column("outcome", String, nullable=False),
    Column("at", UtcTime, nullable=False, index=True),
    Column("relapsed", Boolean, nullable=False),
)

feedback = Table(
    "feedback",
    metadata,
    build_owner_column("verdicts", primary_key=True),
    Column("person", String, primary_key=True),
    Column("is_right", Boolean, nullable=False),
    Column("at", UtcTime, nullable=False),
)

thread_replies = Table(
    "thread_replies",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("incidents"),
    Column("key", String, nullable=False),
    Column("at", UtcTime, nullable=False),
    Column("reply", JsonModelType(ThreadReply), nullable=False),
    Column("sent", Boolean, nullable=False),
    UniqueConstraint("incident_id", "key"),
)

digests = Table(
    "digests",
    metadata,
    Column("id", Id, primary_key=True),
    Column("channel", String, nullable=False),
    Column("opened_at", UtcTime, nullable=False),
    Column("size", Integer, nullable=False),  # in characters
    Column("reply_count", Integer, nullable=False),  # replies that announced updates
    Column("replied_at", UtcTime),
    Column("pending_reply", JsonModelType(Card)),  # the latest reply, until it is posted
    Column("version", Integer, nullable=False),
    Column("unsent_since", UtcTime, index=True),
    Column("send_after", UtcTime),
    sqlite_autoincrement=True,
)

digest_entries = Table(
    "digest_entries",
    metadata,
    build_owner_column("incidents", primary_key=True),
    build_owner_column("digests", index=True),
    Column("line", JsonModelType(DigestLine), nullable=False),
    Column("pending_update", String),  # "plain" or "mention", until a reply announces it
)

chat_messages = Table(
    "chat_messages",
    metadata,
    Column("idempotency_key", String, primary_key=True),  # sent as message metadata
    build_owner_column("incidents", nullable=True),
    build_owner_column("digests", nullable=True),
    Column("name", String, nullable=False),
    Column("channel", String, nullable=False, index=True),  # as written in the settings
    Column("thread", String),
    Column("channel_id", String),
    Column("message_id", String),
    Column("content_hash", String),  # of the content that the provider is known to show
    Column("first_tried_at", UtcTime, nullable=False),
    Column("post_count", Integer, nullable=False),  # post attempts that may have succeeded
    Column("attempt", Integer, nullable=False),  # sequence number of the latest post or edit
    Column("reconcile_at", UtcTime, index=True),  # set while an attempt's outcome is unknown
    Column("provider", String, nullable=False, server_default="slack"),
    UniqueConstraint("incident_id", "name"),
    UniqueConstraint("digest_id", "name"),
)

silences = Table(
    "silences",
    metadata,
    Column("idempotency_key", String, primary_key=True),
    build_owner_column("incidents", index=True),
    Column("due_at", UtcTime, index=True),  # None once creation and polling are finished
    Column("silence", JsonModelType(Silence), nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("incidents", index=True),
    Column("at", UtcTime, nullable=False),
    Column("event", JsonModelType(IncidentEvent), nullable=False),
    sqlite_autoincrement=True,
)

destinations = Table(
    "destinations",
    metadata,
    Column("name", String, primary_key=True),
    Column("last_event_id", Id, nullable=False),  # delivered or dropped
    Column("due_at", UtcTime),  # None while no event is pending
    Column("failures", Integer, nullable=False),  # consecutive
)

explanations = Table(
    "explanations",
    metadata,
    Column("id", Id, primary_key=True),
    build_owner_column("incidents"),
    Column("verdict_hash", String, nullable=False),
    Column("at", UtcTime, nullable=False),
    Column("due_at", UtcTime, index=True),  # None once the request is finished
    Column("attempts", Integer, nullable=False),
    UniqueConstraint("incident_id", "verdict_hash"),
    sqlite_autoincrement=True,
)

token_usage = Table(
    "token_usage",
    metadata,
    Column("id", Id, primary_key=True),
    Column("day", UtcTime, nullable=False),
    Column("incident", String, nullable=False, index=True),  # empty for a question without an incident
    Column("token_count", Id, nullable=False),
    UniqueConstraint("day", "incident"),
)

concerns = Table(
    "concerns",
    metadata,
    Column("key", String, primary_key=True),  # key of a reported concern
    Column("kind", String, nullable=False),
    Column("target", String, nullable=False),
    Column("urgency", Integer, nullable=False),  # the highest reported urgency
    Column("seen_at", UtcTime, nullable=False),
)

inspection_digests = Table(
    "inspection_digests",
    metadata,
    Column("id", Id, primary_key=True),
    Column("channel", String, nullable=False),
    Column("card", JsonModelType(Card), nullable=False),  # an inspection digest, until it is posted
    Column("at", UtcTime, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    sqlite_autoincrement=True,
)

marks = Table(
    "marks",
    metadata,
    Column("name", String, primary_key=True),
    Column("at", UtcTime, nullable=False),
    Column("value", Text),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", UtcTime, nullable=False, index=True),
    Column("incident", Id, index=True),  # no foreign key: the record outlives the incident
    Column("entry", JsonModelType(AuditEntry), nullable=False),
    sqlite_autoincrement=True,
)


def build_from_row[M: BaseModel](model: type[M], row: Mapping[Any, Any], **fields: Any) -> M:
    """Build `model` from `fields` and the columns of `row`. Raise KeyError if any other field has no column."""
    return model(**{name: row[name] for name in model.model_fields if name not in fields}, **fields)
