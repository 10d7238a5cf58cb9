"""The tables."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    ForeignKey,
    Integer,
    LargeBinary,
    String,
    Text,
    UniqueConstraint,
)

revision = "tables"
down_revision = None

Id = BigInteger().with_variant(Integer, "sqlite")
REFUSAL = "'the audit record is append-only'"
EXPIRED = "OLD.at < (SELECT at FROM marks WHERE name = 'audit kept since')"


def upgrade() -> None:
    op.create_table(
        "audit",
        Column("id", Id, primary_key=True),
        Column("at", DateTime, nullable=False, index=True),
        Column("incident", Id, index=True),
        Column("entry", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bulletins",
        Column("id", Id, primary_key=True),
        Column("channel", String, nullable=False),
        Column("card", Text, nullable=False),
        Column("at", DateTime, nullable=False),
        Column("due_at", DateTime, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "clicks",
        Column("key", String, primary_key=True),
        Column("at", DateTime, nullable=False),
        Column("click", Text, nullable=False),
        Column("due_at", DateTime, index=True),
        Column("acted", Boolean, nullable=False),
        Column("answer", Text),
    )
    op.create_table(
        "concerns",
        Column("key", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("target", String, nullable=False),
        Column("urgency", Integer, nullable=False),
        Column("seen_at", DateTime, nullable=False),
    )
    op.create_table(
        "destinations",
        Column("name", String, primary_key=True),
        Column("seen", Id, nullable=False),
        Column("due_at", DateTime),
        Column("failures", Integer, nullable=False),
    )
    op.create_table(
        "digests",
        Column("id", Id, primary_key=True),
        Column("channel", String, nullable=False),
        Column("opened_at", DateTime, nullable=False),
        Column("size", Integer, nullable=False),
        Column("calls", Integer, nullable=False),
        Column("called_at", DateTime),
        Column("call", Text),
        Column("version", Integer, nullable=False),
        Column("unsent_since", DateTime, index=True),
        Column("send_after", DateTime),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "inbox",
        Column("id", Id, primary_key=True),
        Column("received_at", DateTime, nullable=False),
        Column("size", Integer, nullable=False),
        Column("mail", Text, nullable=False),
    )
    op.create_table(
        "incidents",
        Column("id", Id, primary_key=True),
        Column("key", String, index=True),
        Column("owner", String, nullable=False),
        Column("cluster", String, nullable=False),
        Column("subject", Text, nullable=False),
        Column("opened_at", DateTime, nullable=False),
        Column("heard_at", DateTime, nullable=False),
        Column("closed_at", DateTime, index=True),
        Column("rerun", String),
        Column("rerun_at", DateTime, nullable=False),
        Column("recheck_at", DateTime),
        Column("wake_at", DateTime, index=True),
        Column("rank", Integer, nullable=False),
        Column("joined", Id),
        Column("origin", String, index=True),
        Column("under", Id, index=True),
        Column("victim", Text),
        Column("version", Integer, nullable=False),
        Column("unsent_since", DateTime, index=True),
        Column("send_after", DateTime),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "marks",
        Column("name", String, primary_key=True),
        Column("at", DateTime, nullable=False),
        Column("value", Text),
    )
    op.create_table(
        "questions",
        Column("key", String, primary_key=True),
        Column("at", DateTime, nullable=False),
        Column("mention", Text, nullable=False),
        Column("due_at", DateTime, index=True),
        Column("answer", Text),
    )
    op.create_table(
        "tokens",
        Column("id", Id, primary_key=True),
        Column("day", DateTime, nullable=False),
        Column("incident", String, nullable=False, index=True),
        Column("spent", Id, nullable=False),
        UniqueConstraint("day", "incident"),
    )
    op.create_table(
        "alerts",
        Column("id", Id, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE")),
        Column("fingerprint", String, nullable=False),
        Column("group_key", String),
        Column("received_at", DateTime, nullable=False, index=True),
        Column("alert", Text, nullable=False),
        Column("name", String, nullable=False),
        Column("pod", String),
        Column("source", String, nullable=False),
        Column("starts_at", DateTime, nullable=False),
        Column("firing", Boolean, nullable=False),
        Column("ends_at", DateTime),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_alerts_fingerprint", "alerts", ["fingerprint", "id"])
    op.create_index("ix_alerts_group", "alerts", ["group_key", "firing"])
    op.create_index("ix_alerts_incident", "alerts", ["incident_id", "id"])
    op.create_index("ix_alerts_kind", "alerts", ["incident_id", "firing", "name", "id"])
    op.create_index("ix_alerts_pod", "alerts", ["incident_id", "pod"])
    op.create_table(
        "dependencies",
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True),
        Column("key", String, primary_key=True, index=True),
    )
    op.create_table(
        "events",
        Column("id", Id, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("at", DateTime, nullable=False),
        Column("event", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "explanations",
        Column("id", Id, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False),
        Column("gist", String, nullable=False),
        Column("at", DateTime, nullable=False),
        Column("due_at", DateTime, index=True),
        Column("tries", Integer, nullable=False),
        UniqueConstraint("incident_id", "gist"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "digested",
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True),
        Column("digest_id", Id, ForeignKey("digests.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("line", Text, nullable=False),
        Column("news", String),
    )
    op.create_table(
        "notes",
        Column("id", Id, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False),
        Column("key", String, nullable=False),
        Column("at", DateTime, nullable=False),
        Column("note", Text, nullable=False),
        Column("sent", Boolean, nullable=False),
        UniqueConstraint("incident_id", "key"),
    )
    op.create_table(
        "posts",
        Column("marker", String, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE")),
        Column("digest_id", Id, ForeignKey("digests.id", ondelete="CASCADE")),
        Column("name", String, nullable=False),
        Column("channel", String, nullable=False, index=True),
        Column("thread", String),
        Column("channel_id", String),
        Column("ts", String),
        Column("shown", String),
        Column("first_tried_at", DateTime, nullable=False),
        Column("tries", Integer, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("tidy_at", DateTime, index=True),
        UniqueConstraint("digest_id", "name"),
        UniqueConstraint("incident_id", "name"),
    )
    op.create_table(
        "runs",
        Column("id", String, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False),
        Column("number", Integer, nullable=False),
        Column("reason", String, nullable=False),
        Column("started_at", DateTime, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("stage", String, nullable=False, index=True),
        Column("report", Text, nullable=False),
        Column("first_approval", Text),
        Column("decision", Text),
        Column("stop", Text),
        UniqueConstraint("incident_id", "number"),
    )
    op.create_table(
        "silences",
        Column("marker", String, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("due_at", DateTime, index=True),
        Column("silence", Text, nullable=False),
    )
    op.create_table(
        "verdicts",
        Column("id", Id, primary_key=True),
        Column("incident_id", Id, ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False),
        Column("cluster", String, nullable=False),
        Column("workload", String, nullable=False),
        Column("cause", String, nullable=False),
        Column("origin", String, nullable=False),
        Column("headline", Text, nullable=False),
        Column("at", DateTime, nullable=False),
        Column("severe", Boolean, nullable=False),
        Column("folded", Boolean, nullable=False),
        Column("marked_right", Integer, nullable=False),
        Column("marked_wrong", Integer, nullable=False),
        UniqueConstraint("incident_id", "cause", "origin"),
    )
    op.create_index("ix_verdicts_alike", "verdicts", ["workload", "cause", "origin", "cluster", "incident_id"])
    op.create_index("ix_verdicts_workload", "verdicts", ["workload", "incident_id"])
    op.create_table(
        "changes",
        Column("id", Id, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        Column("wave", Integer, nullable=False),
        Column("uid", String, nullable=False),
        Column("change", Text, nullable=False),
        UniqueConstraint("run_id", "wave", "uid"),
    )
    op.create_table(
        "feedback",
        Column("verdict_id", Id, ForeignKey("verdicts.id", ondelete="CASCADE"), primary_key=True),
        Column("person", String, primary_key=True),
        Column("is_right", Boolean, nullable=False),
        Column("at", DateTime, nullable=False),
    )
    op.create_table(
        "fixes",
        Column("id", String, primary_key=True),
        Column("verdict_id", Id, ForeignKey("verdicts.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("action", String, nullable=False),
        Column("outcome", String, nullable=False),
        Column("at", DateTime, nullable=False, index=True),
        Column("relapsed", Boolean, nullable=False),
    )
    op.create_table(
        "logs",
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("name", String, primary_key=True),
        Column("log", Text, nullable=False),
    )
    op.create_table(
        "recordings",
        Column("run_id", String, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("at", DateTime, nullable=False, index=True),
        Column("data", LargeBinary, nullable=False),
    )
    _protect_audit()


def _protect_audit() -> None:
    if op.get_bind().dialect.name == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
        op.execute(f"CREATE TRIGGER audit_update BEFORE UPDATE ON audit {refuse}")
        op.execute(f"CREATE TRIGGER audit_delete BEFORE DELETE ON audit WHEN ({EXPIRED}) IS NOT TRUE {refuse}")
        return
    op.execute(f"""
        CREATE FUNCTION protect_audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'DELETE' AND {EXPIRED} THEN RETURN OLD; END IF;
            RAISE {REFUSAL};
        END $$
    """)
    op.execute(
        "CREATE TRIGGER audit_rows BEFORE UPDATE OR DELETE ON audit FOR EACH ROW EXECUTE FUNCTION protect_audit()"
    )
    op.execute("CREATE TRIGGER audit_all BEFORE TRUNCATE ON audit EXECUTE FUNCTION protect_audit()")
