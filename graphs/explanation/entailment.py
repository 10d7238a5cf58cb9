"""Checks that each clause of a statement is supported by an assertion about the same subject."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphs.explanation.clauses import StatementClause, split_clauses
from graphs.explanation.quantities import Quantity
from graphs.explanation.tokenizer import extract_names
from graphs.explanation.vocabulary import METRIC_CONCEPTS, get_concept
from graphs.models.explanation import Fact

_SUBJECT_WORDS = {"pod", "pods", "service", "replicas", "服务"}
_ALL_CLEAR_CONCEPTS = {"good", "not", "trouble", "errors", "cause", "down", "ready", "rise"}
_METRIC_QUALIFIERS = {"rise", "fall", "near", "limit"}
MIN_FAILING_PERCENT = 5
_OWNER = re.compile(r"\S+/(\S+): ")
_ALL_READY = re.compile(r"\S+: ([1-9]\d*) of \1 Ready")
_RECOMMENDATION = re.compile(r", (?:roll back|scale up|move off it|do not restart)$")  # describes no past event
_CONCEPT_BY_KIND = {"size": "memory", "cpu": "cpu", "rate": "traffic", "revision": "deploy"}


class FactAssertion(NamedTuple):
    clauses: Sequence[StatementClause]
    concepts: set[str]  # affirmed concepts only
    names: set[str]
    owner: str | None  # the workload in the "namespace/name: " prefix
    is_all_clear: bool  # it states that the workloads or pods in `names` are healthy

    def get_concepts(self, condition: Callable[[StatementClause], bool] = lambda _: True) -> set[str]:
        """Return the concepts, affirmed or negated, of the clauses that meet `condition`."""
        return {concept for clause in self.clauses if condition(clause) for concept in clause.concepts}


def find_unsupported_reason(text: str, subject: str, facts: Sequence[Fact]) -> str | None:
    """Return the reason why `facts` do not support `text`, or None if they support every clause."""
    clauses, assertions = list(split_clauses(text)), list(_extract_assertions(facts))
    # With several subjects, each clause must name one.
    subject_names = set() if "," in subject else extract_names(subject)
    other_names = {name for assertion in assertions for name in assertion.names} - subject_names
    quantities = [quantity for clause in clauses for quantity in clause.tokens.quantities]
    is_hedged = any("maybe" in clause.concepts for clause in clauses)
    names, metrics = set[str](), set[str]()
    for clause in clauses:
        # A clause inherits the names and metrics of the previous one, as in "errors in ledger went from 1% to 15%".
        mentioned = {*clause.tokens.names, *clause.tokens.words}
        counts_pods = any(quantity.kind == "pods" for quantity in clause.tokens.quantities)
        if mentioned & (other_names | subject_names | _SUBJECT_WORDS) or counts_pods:
            names = extract_names(" ".join(mentioned & other_names)) - subject_names | mentioned & other_names
        metrics = clause.concepts & METRIC_CONCEPTS or metrics
        relevant = [item for item in assertions if names <= item.names and item.owner in {None, *names, *subject_names}]
        concepts = clause.concepts - {"maybe", *map(get_concept, mentioned & (other_names | subject_names))}
        if clause.is_all_clear:
            reason = _check_all_clear(clause, concepts, names, relevant)
        else:
            reason = _check_concepts(clause, concepts - {"cause"}, metrics, relevant, bool(quantities))
        if clause.subject == "earlier" and not clause.tokens.quantities and not clause.is_negated and not reason:
            has_comparison = any(item.concepts & {"rise", "fall", "slow"} for item in clauses)  # "higher than usual"
            reason = None if has_comparison or clause.is_all_clear else "the facts do not say that it is as it was"
        if reason := reason or _check_quantities(clause, metrics, relevant, quantities):
            return reason
    if not is_hedged and any("cause" in clause.concepts and not clause.is_all_clear for clause in clauses):
        return "it states a cause as certain"
    return None


def _check_all_clear(
    clause: StatementClause, concepts: set[str], names: set[str], assertions: Sequence[FactAssertion]
) -> str | None:
    """Return a rejection reason if none of `assertions` supports the claim in `clause` that its subject is healthy."""
    if clause.subject != "this":
        supporting = [item for item in assertions if any(part.subject == clause.subject for part in item.clauses)]
    else:
        supporting = [item for item in assertions if item.is_all_clear and (names or _can_clear_subject(item))]
    is_supported = any(concepts - _ALL_CLEAR_CONCEPTS <= item.get_concepts() for item in supporting)
    return None if is_supported else "the facts give no such all-clear"


def _can_clear_subject(assertion: FactAssertion) -> bool:
    """Return whether `assertion` can support a claim that the verdict's subject is healthy.

    An assertion about pod readiness or about the health of other workloads or pods is insufficient.
    """
    return "ready" not in assertion.concepts and (not assertion.names or assertion.owner is not None)


def _check_concepts(
    clause: StatementClause,
    concepts: set[str],
    metrics: set[str],
    assertions: Sequence[FactAssertion],
    has_quantities: bool,
) -> str | None:
    """Return a rejection reason if `assertions` do not support one of `concepts`."""
    if clause.is_negated and concepts == {"not", "good"}:
        concepts = {"trouble"}
    elif clause.is_negated:
        is_supported = any(_negates_concepts(assertion, concepts - {"not"}) for assertion in assertions)
        return None if is_supported else "the facts deny no such thing"
    if clause.subject != "this":
        concepts = concepts - {"good"}  # as in "its healthy peers" or "the normal level"
        if not clause.tokens.quantities and clause.subject == "peers":
            peer_concepts = (item.get_concepts(lambda part: part.subject == "peers") for item in assertions)
            missing = concepts.difference(*peer_concepts)
            return f"the facts do not say {min(missing)!r} of the others" if missing else None
    for concept in sorted(concepts):
        required = {concept}
        if concept in _METRIC_QUALIFIERS:
            required |= metrics
        elif concept == "errors" and not has_quantities:  # 0.2% errors is not "failing"
            required.add("trouble")
        elif concept == "all":
            required |= concepts & {"errors", "ready"}
        if not any(required <= assertion.concepts for assertion in assertions):
            word = next((word for word in clause.tokens.words if get_concept(word) == concept), concept)
            return f"the facts do not bear out {word!r}"
    return None


def _negates_concepts(assertion: FactAssertion, concepts: set[str]) -> bool:
    negated = assertion.get_concepts(lambda clause: clause.is_negated)
    return bool(concepts & negated) and concepts <= negated | assertion.concepts


def _check_quantities(
    clause: StatementClause, metrics: set[str], assertions: Sequence[FactAssertion], quantities: Sequence[Quantity]
) -> str | None:
    """Return a rejection reason if a quantity in `clause` has no source with the same subject and metric."""
    for quantity in clause.tokens.quantities:
        is_metric_value = quantity.kind in ("share", "size", "rate", "times")
        sources = [
            source
            for assertion in assertions
            if not is_metric_value or metrics <= assertion.concepts
            for fact_clause in assertion.clauses
            if fact_clause.subject == clause.subject
            or quantity.kind == "times"  # a ratio ("2.4 times the usual") matches any subject
            for source in fact_clause.tokens.quantities
            if quantity.matches_source(source)
        ]
        if not any(_includes_numerator(source, quantities) for source in sources):
            return f"the facts do not give {quantity.text!r} for that"
    return None


def _includes_numerator(source: Quantity, quantities: Iterable[Quantity]) -> bool:
    """Return whether `quantities` include the numerator of `source`, or `source` has no numerator.

    For example, a statement that uses the 12 of "3 of 12" must also contain the 3.
    """
    if source.numerator is None:
        return True
    numerator = source._replace(value=source.numerator, numerator=None)
    return any(quantity.numerator == source.numerator or quantity.matches_source(numerator) for quantity in quantities)


def _extract_assertions(facts: Iterable[Fact]) -> Iterator[FactAssertion]:
    for fact in facts:
        owner, names, stated = None, set[str](), set[str]()
        for text in re.split(r"[;.] ", _RECOMMENDATION.sub("", fact.text)):
            if owner_match := _OWNER.match(text):
                owner, names = owner_match[1].lower(), set()
            names = names | extract_names(text)
            clauses = list(split_clauses(text))
            # Text without concepts, such as "the other 9, 0.2%", inherits those of the preceding text.
            stated = {concept for clause in clauses if not clause.is_negated for concept in clause.concepts} or stated
            concepts = stated | set(_infer_concepts(clauses, stated))
            has_all_clear = any(clause.is_all_clear and clause.subject == "this" for clause in clauses)
            is_all_clear = not fact.is_from_log and (has_all_clear or bool(_ALL_READY.fullmatch(fact.text)))
            concluded = set() if fact.claim else {"trouble"}  # only a severe verdict is explained
            yield FactAssertion(clauses, concepts | concluded, names, owner, is_all_clear)


def _infer_concepts(clauses: Sequence[StatementClause], stated: set[str]) -> Iterator[str]:
    quantities = [quantity for clause in clauses if clause.subject == "this" for quantity in clause.tokens.quantities]
    references = [quantity for clause in clauses if clause.subject != "this" for quantity in clause.tokens.quantities]
    percentages = [quantity.value for quantity in quantities if quantity.kind == "share"]
    is_failing = max(percentages) >= MIN_FAILING_PERCENT if percentages else quantities or not references
    if "errors" in stated and is_failing:
        yield "trouble"
    if stated & {"down", "crash", "hung"}:
        yield "trouble"
    for quantity in quantities:
        if quantity.kind in _CONCEPT_BY_KIND:
            yield _CONCEPT_BY_KIND[quantity.kind]
        if quantity.numerator == 0 and "ready" in stated:
            yield from ("down", "trouble")
        if quantity.numerator is not None:
            yield "all" if quantity.numerator == quantity.value else "only"
    ratios = [reference.value for reference in references if reference.kind == "times"]  # "2.4 times the usual"
    comparable = [reference for reference in references if reference.kind not in ("count", "pods")]
    ratios += [new.value / (old.value or 1e-9) for new in quantities for old in comparable if new.kind == old.kind]
    if ratios and min(ratios) > 1:
        yield from ("rise", "slow") if "latency" in stated else ("rise",)
    if ratios and max(ratios) < 1:
        yield "fall"
