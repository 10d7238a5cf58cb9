"""Renders benchmark results as Markdown or JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.speed.profiling import COMPONENT_PATHS, OTHER_COMPONENT
from benchmarks.speed.results import BenchmarkResults, Unit
from benchmarks.speed.targets import evaluate_targets


def render_json(results: BenchmarkResults) -> str:
    figures = [
        asdict(item) | {"median": item.median, "p95": item.p95, "cold_median": item.cold_median}
        for item in results.figures
    ]
    targets = [asdict(item) | {"met": item.is_met} for item in evaluate_targets(results)]
    return json.dumps(asdict(results) | {"figures": figures, "targets": targets}, indent=2)


def render_markdown(results: BenchmarkResults) -> str:
    figures = [
        (
            item.measure,
            f"{item.size:,} {item.of}" if item.size else "",
            *(_format_value(value, item.unit) for value in (item.median, item.p95, item.cold_median)),
            str(len(item.warm)),
        )
        for item in results.figures
    ]
    targets = [
        (
            item.name,
            _format_value(item.measured, item.unit) if item.unit else f"{item.measured:.2f}",
            f"{'at least' if item.at_least else 'at most'} {item.limit:g} {item.unit}".strip(),
            "met" if item.is_met else "**missed**",
        )
        for item in evaluate_targets(results)
        if item.measured is not None
    ]
    sections = [
        _render_table(("Measure", "Size", "Median", "p95", "Cold", "Runs"), figures),
        _render_table(("Target", "Measured", "Limit", "Result"), targets),
        _render_profile(results),
        *(f"Failed: {step}: {problem}" for step, problem in results.failures.items()),
    ]
    return "\n\n".join(filter(None, sections))


def _render_profile(results: BenchmarkResults) -> str:
    per_run_seconds = [
        {component: total / results.profiled_runs[name] for component, total in components.items()}
        for name, components in results.cpu_seconds.items()
    ]
    rows = [
        (component, *(_format_value(run.get(component, 0), "s") for run in per_run_seconds))
        for component in (*COMPONENT_PATHS, OTHER_COMPONENT)
    ]
    rows.append(("All", *(_format_value(sum(run.values()), "s") for run in per_run_seconds)))
    return _render_table(("Server's Python time in one run", *results.cpu_seconds), rows) if per_run_seconds else ""


def _format_value(value: float | None, unit: Unit) -> str:
    if value is None:
        return ""
    if unit == "s":
        return f"{value * 1000:.0f} ms" if abs(value) < 1 else f"{value:.2f} s"
    return f"{value:.2f} %" if unit == "%" else f"{value:,.0f} {unit}".strip()


def _render_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first_width, *other_widths = (max(map(len, column)) for column in zip(headers, *rows, strict=True))
    rule = ["-" * first_width, *("-" * (width - 1) + ":" for width in other_widths)]
    lines = (
        " | ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], other_widths, strict=False)])
        for row in (headers, rule, *rows)
    )
    return "\n".join(f"| {line} |" for line in lines) if rows else ""
