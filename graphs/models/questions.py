"""A question, the tasks that it is split into, and its answer."""

from typing import Literal, NamedTuple

from graphs.models.base import Model
from graphs.models.chart import ChartRequest
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap
from graphs.models.fix import Person

Language = Literal["en", "zh"]


class Question(Model):
    text: str  # raw, untrusted input
    # Set for a question in an incident's thread:
    incident: int | None = None
    target: Target | None = None
    origin: Target | None = None


class Channel(NamedTuple):
    id: str
    name: str | None = None


class Requester(NamedTuple):
    """The sender of a slash command, mention or click."""

    person: Person
    channel: Channel
    is_external: bool = False  # from another organisation, in a shared channel


class Mention(Model):
    """A question asked by mentioning the bot in a chat."""

    text: str
    by: Person
    channel: str
    message_id: str
    thread: str  # the thread that receives the answer
    is_external: bool = False  # `by` is from another organisation, in a shared channel

    @property
    def requester(self) -> Requester:
        return Requester(self.by, Channel(self.channel), self.is_external)

    @property
    def key(self) -> str:
        """Return the idempotency key, which is the same for a redelivered event."""
        return f"{self.channel}:{self.message_id}"


class QuestionTask(Model):
    """One topic for one expert to answer; the payload of a `Send`."""

    topic: str
    question: Question  # its text is masked, lowercased and stripped of markup
    target: Target | None = None
    namespace: str | None = None  # set instead of `target` for a whole namespace
    seconds: int | None = None  # the requested period, ending now
    quantile: float | None = None


class ToolResult(Model):
    """The result of one tool call."""

    headline: str  # the answer in one sentence
    headline_zh: str = ""
    claims: tuple[Claim, ...] = ()
    figures: dict[str, float | str] = {}  # machine-readable headline values: ratios, seconds, bytes, cores, names
    gaps: tuple[Gap, ...] = ()
    chart: ChartRequest | None = None
    triage_target: Target | None = None  # set if a fix was requested; the caller starts a normal triage

    def get_headline(self, language: Language) -> str:
        return self.headline_zh if language == "zh" and self.headline_zh else self.headline


class ExpertResult(Model):
    expert: str
    task: QuestionTask
    result: ToolResult


class QuestionReply(Model):
    status: Literal["answered", "declined", "could_not_see"]
    language: Language = "en"
    reason: str = ""  # why the question was not answered
    expert_results: tuple[ExpertResult, ...] = ()
    gaps: tuple[Gap, ...] = ()
    can_ask: tuple[str, ...] = ()
    interpretation: str = ""  # the model's reading of the question, if the rules could not parse it
    summary: tuple[str, ...] = ()  # model-written and verified
    model: str = ""  # the name of the model that wrote `summary`

    @property
    def results(self) -> list[ToolResult]:
        return [expert_result.result for expert_result in self.expert_results]

    @property
    def evidence(self) -> list[Claim]:
        return list(dict.fromkeys(claim for result in self.results for claim in result.claims))
