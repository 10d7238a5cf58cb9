"""Renders an inspection: in full for a terminal, and as a digest of new concerns for Slack."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from bot.views.components import render_paragraph
from graphs.formatting import format_count, format_list, truncate_text
from graphs.inspection import CHECKS
from graphs.models.card import Card, FooterTimestamp, Paragraph
from graphs.models.inspection import Concern, Inspection

MAX_DETAILED_CONCERNS = 8
# In characters; Slack also limits the total length of the blocks.
MAX_LINE_LENGTH = 250
MAX_NAMES_LENGTH = 5500
MAX_ROW_LENGTH = 1000
FOOTER = "All of them, with their queries: triaged inspect. To hear no more of one, list it under inspection.ignore."


def render_inspection_report(cluster: str, inspection: Inspection) -> Card:
    sources = list(dict.fromkeys(claim.source for concern in inspection.concerns for claim in concern.evidence))
    source_numbers = {source: number for number, source in enumerate(sources, 1)}
    paragraphs: list[Paragraph] = []
    for concern in inspection.concerns:
        evidence = [f"{claim.text} [{source_numbers[claim.source]}]" for claim in concern.evidence]
        heading = f"{concern.check} {concern.target}: {concern.text}"
        paragraphs += render_paragraph([*evidence, f"Next: {concern.next_step}"], heading, "bullets")
    references = [f"[{number}] {source}" for source, number in source_numbers.items()]
    paragraphs += render_paragraph(references, f"Read at {inspection.at:%F %T} UTC", "code")
    paragraphs += _render_gaps(inspection)
    checks_by_paths = defaultdict(list)
    for check, paths in inspection.undecided.items():
        checks_by_paths[paths].append(check)
    undecided = [f"{', '.join(checks)}: {format_list(paths, 3)}" for paths, checks in checks_by_paths.items()]
    paragraphs += render_paragraph(undecided, "Too new to judge, or not visible", "bullets")
    if inspection.ignored:
        paragraphs += render_paragraph([f"{format_count(len(inspection.ignored), 'concern')} ignored by the settings."])
    headline = f"{cluster}, {inspection.extent}: {_describe_outcome(inspection)}"
    return Card(headline=headline, paragraphs=tuple(paragraphs))


def render_inspection_digest(
    cluster: str, inspection: Inspection, new_concerns: Sequence[Concern], worsened_keys: Collection[str]
) -> Card:
    paragraphs: list[Paragraph] = []
    for concern in new_concerns[:MAX_DETAILED_CONCERNS]:
        heading = f"{concern.target}: {concern.text}{' (worse than before)' if concern.key in worsened_keys else ''}"
        texts = (concern.evidence[0].text, f"Next: {concern.next_step}")
        lines = [truncate_text(text, MAX_LINE_LENGTH) for text in texts]
        paragraphs += render_paragraph(lines, truncate_text(heading, MAX_LINE_LENGTH), "bullets")
    paragraphs += _render_workload_names(new_concerns[MAX_DETAILED_CONCERNS:])
    paragraphs += _render_gaps(inspection)
    summary = "could not be completed"
    if new_concerns:
        paragraphs += render_paragraph([FOOTER])
        names = format_list(list(dict.fromkeys(str(concern.target) for concern in new_concerns)), 3)
        summary = f"found {format_count(len(new_concerns), 'new concern')}, in {names}"
    stamp = FooterTimestamp(label="Read at", at=inspection.at)
    return Card(headline=f"{cluster}: inspection {summary}", paragraphs=tuple(paragraphs), timestamps=(stamp,))


def _describe_outcome(inspection: Inspection) -> str:
    workloads = format_count(inspection.workloads, "workload")
    if inspection.concerns:
        return f"{format_count(len(inspection.concerns), 'concern')} in {workloads}"
    if inspection.gaps:
        return "could not tell"
    undecided_count = len({path for paths in inspection.undecided.values() for path in paths})
    exceptions = [f"{undecided_count} not fully checked"] if undecided_count else []
    exceptions += [f"{format_count(len(inspection.ignored), 'concern')} ignored"] if inspection.ignored else []
    return "; ".join([f"no concerns in {workloads}", *exceptions])


def _render_gaps(inspection: Inspection) -> Iterator[Paragraph]:
    lines = [truncate_text(f"Could not read {gap.what}: {gap.reason}", 2 * MAX_LINE_LENGTH) for gap in inspection.gaps]
    return render_paragraph(lines, f"Not fully checked: {', '.join(inspection.unchecked)}", "bullets")


def _render_workload_names(concerns: Sequence[Concern]) -> Iterator[Paragraph]:
    """List the workloads of `concerns` by check, most urgent first, up to MAX_NAMES_LENGTH characters."""
    remaining_length, rows = MAX_NAMES_LENGTH, {concern.check: [""] for concern in concerns}
    omitted_counts = dict.fromkeys(rows, 0)
    for check, name in dict.fromkeys((concern.check, str(concern.target)) for concern in concerns):
        if (remaining_length := remaining_length - len(name) - len(", ")) < 0:
            omitted_counts[check] += 1
        elif len(rows[check][-1]) + len(name) > MAX_ROW_LENGTH:
            rows[check].append(name)
        else:
            rows[check][-1] += f", {name}" if rows[check][-1] else name
    for check, check_rows in rows.items():
        omitted = format_count(omitted_counts[check], "more workload") if omitted_counts[check] else ""
        lines = [line for line in (*check_rows, omitted) if line]
        yield from render_paragraph(lines[:1], CHECKS[check].title)
        for line in lines[1:]:
            yield from render_paragraph([line])
