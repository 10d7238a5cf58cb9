from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, explain_missing_suspects, format_suspect_count
from graphs.models.diagnosis import Finding

HEADLINES = frozendict(errors="errors across the service", slow="the whole service is slow", stalled="work has stopped")


def detect_service_wide(case: Case) -> Finding | None:
    """Return a finding if the failure is not confined to a minority of pods, so replacements would fail too."""
    service_symptoms = [symptom for symptom in case.diagnosis.symptoms if symptom.kind in HEADLINES]
    if case.contrast != "none" or not (service_symptoms or case.suspects):
        return None
    claims = [case.build_service_symptom_claim(symptom) for symptom in service_symptoms if symptom.kind != "errors"]
    if (len(case.checks) > 1 and len(case.suspects) * 2 > len(case.checks)) or not service_symptoms:
        headline = format_suspect_count(case)
        claims += describe_suspects(case)
    else:
        headline = HEADLINES[service_symptoms[0].kind]
        claims.append(case.claim(explain_missing_suspects(case), service_symptoms[0].kind))
    return Finding(
        cause="service_wide",
        remedy="look_outside",
        weight=3,
        headline=headline,
        claims=tuple(claims),
        next_step="Look at what the pods share: a dependency, their configuration or their traffic.",
        yields_to=("only_pod",),
    )
