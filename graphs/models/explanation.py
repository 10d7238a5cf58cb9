"""The inputs and outputs of a language model. They never affect a verdict, a plan or a target."""

from typing import Literal

from pydantic import Field

from graphs.models.base import Model
from graphs.models.diagnosis import Claim

Tier = Literal["cheap", "strong"]


class Prompt(Model):
    instructions: str  # trusted text only
    data: str  # JSON that contains all untrusted text


class Fact(Model):
    number: int
    text: str  # masked, single line
    claim: Claim | None = None  # None for a conclusion of the rules
    is_from_log: bool = False  # untrusted: anyone who can make a service log a line controls it


class ModelEvidence(Model):
    subject: str  # names in it need no citation
    facts: tuple[Fact, ...]


class Statement(Model):
    text: str
    cites: tuple[int, ...] = Field(json_schema_extra={"minItems": 1, "maxItems": 4})


class Statements(Model):
    # Without `maxItems`, a small model generates until it is truncated. Extra statements are left to the verifier.
    statements: tuple[Statement, ...] = Field(json_schema_extra={"maxItems": 3})


class RejectedStatement(Model):
    statement: Statement
    reason: str


class VerifiedStatements(Model):
    accepted: tuple[Statement, ...] = ()
    rejected: tuple[RejectedStatement, ...] = ()


class ModelExplanation(Model):
    """The statements of one model that passed the verifier."""

    tier: Tier
    model: str
    statements: tuple[Statement, ...]
    cited_facts: tuple[Fact, ...]
    rejected_count: int
