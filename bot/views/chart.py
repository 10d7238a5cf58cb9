"""Renders a time series chart as a PNG that is legible on a phone. Importing this module loads Pillow."""

import io
import itertools
import math
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from graphs.formatting import format_bytes, format_count, format_latency, format_percent, format_rate
from graphs.masking import mask_secrets
from graphs.models.chart import ChartMarker, ChartPoints, ChartRequest, ChartSeries, ChartSignal

Point = tuple[float, float]

# A phone displays the image about 360 points wide, which scales TEXT_SIZE to 13 points.
WIDTH, PLOT_HEIGHT, MARGIN, LABEL_AREA_WIDTH = 960, 420, 24, 216
TITLE_SIZE, TEXT_SIZE, ROW_HEIGHT = 42, 34, 50
OVERSAMPLING = 2  # Pillow does not antialias lines
MAX_MARK_LABELS = 4
MIN_SAMPLES = 3
STALE_DISTANCE_PIXELS = 48  # a last sample further than this from the right edge is labelled as stale
MAX_STEP_RATIO = 1.75  # an interval longer than this multiple of the median step means that a sample is missing

# The Okabe-Ito palette, which is colour-blind safe. Line width and labels also distinguish the curves.
SUSPECT_COLOUR = "#c85200"
HEALTHY_COLOUR = "#0072b2"
TEXT_COLOUR = "#1d1c1d"
AXIS_COLOUR = "#555555"
GRID_COLOUR = "#e2e2e2"
BACKGROUND_COLOUR = "#ffffff"
MARK_COLOURS = {"fix": "#00795a", "deploy": TEXT_COLOUR, "alert": "#6b6b6b"}  # in descending label priority

SIGNAL_SUBTITLES = {
    "errors": "Share of requests failing",
    "latency": "Mean response time",
    "requests": "Requests a second, for each pod",
    "memory": "Memory in use",
}
# Prevents noise from looking like a failure.
MIN_AXIS_MAXIMUM = {"errors": 0.01, "latency": 0.01, "requests": 1, "memory": 2**20}
TIME_STEPS_SECONDS = [60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)]
SECONDS_PER_DAY = 86_400


class ChartCurve(NamedTuple):
    name: str
    colour: str
    width: int
    samples: ChartPoints


class BoundingBox(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps_box(self, other: BoundingBox, margin: float = 8) -> bool:
        overlaps_horizontally = self.left - margin < other.right and other.left - margin < self.right
        return overlaps_horizontally and self.top < other.bottom and other.top < self.bottom


def render_chart(request: ChartRequest, chart_series: ChartSeries) -> bytes | None:
    """Return the chart as a PNG, or None if the time range is empty or no curve has MIN_SAMPLES samples."""
    curves = _build_curves(request, chart_series)
    if request.end <= request.start or all(len(curve.samples) < MIN_SAMPLES for curve in curves):
        return None
    return ChartRenderer(request, curves).render_png()


class ChartRenderer:
    def __init__(self, request: ChartRequest, curves: Sequence[ChartCurve]) -> None:
        self._request, self._curves = request, curves
        self._fonts = {size: ImageFont.load_default(size * OVERSAMPLING) for size in (TITLE_SIZE, TEXT_SIZE)}
        self._ticks = compute_value_ticks(request.signal, max(value for curve in curves for _, value in curve.samples))
        self._title_lines = self._wrap_title(_sanitize_label(request.title))
        self._marks = [mark for mark in request.markers if request.start <= mark.at <= request.end]
        self._left = MARGIN + max(self._measure_text(label) for _, label in self._ticks) + 14
        self._right = WIDTH - LABEL_AREA_WIDTH
        self._header_bottom = MARGIN + (len(self._title_lines) + 1) * ROW_HEIGHT + 12
        self.mark_labels = self._layout_mark_labels()
        self._top = max((box.bottom for _, _, box in self.mark_labels), default=self._header_bottom) + 28
        self._bottom = self._top + PLOT_HEIGHT
        height = round(self._bottom) + 84
        self._image = Image.new("RGB", (WIDTH * OVERSAMPLING, height * OVERSAMPLING), BACKGROUND_COLOUR)
        self._canvas = ImageDraw.Draw(self._image)

    def render_png(self) -> bytes:
        for row, text in enumerate(self._title_lines):
            self._draw_text((MARGIN, MARGIN + (row + 0.5) * ROW_HEIGHT), text, TEXT_COLOUR, size=TITLE_SIZE, bold=True)
        subtitle_y = MARGIN + (len(self._title_lines) + 0.5) * ROW_HEIGHT
        self._draw_text((MARGIN, subtitle_y), SIGNAL_SUBTITLES[self._request.signal], AXIS_COLOUR)
        self._draw_axes()
        self._draw_marks()
        for curve in self._curves:
            self._draw_curve(curve)
        self._draw_curve_labels()
        png = io.BytesIO()
        self._image.reduce(OVERSAMPLING).save(png, "PNG")
        return png.getvalue()

    def _draw_axes(self) -> None:
        for value, label in self._ticks:
            y = self._scale_y(value)
            self._draw_line([(self._left, y), (self._right, y)], GRID_COLOUR if value else AXIS_COLOUR, 2)
            self._draw_text((self._left - 14, y), label, AXIS_COLOUR, anchor="rm")
        for timestamp, label in compute_time_ticks(self._request.start, self._request.end):
            x = self._scale_x(timestamp)
            self._draw_line([(x, self._bottom), (x, self._bottom + 12)], AXIS_COLOUR, 2)
            self._draw_text((x, self._bottom + 44), label, AXIS_COLOUR, anchor="mm")
        self._draw_text((WIDTH - MARGIN, self._bottom + 44), "UTC", AXIS_COLOUR, anchor="rm")

    def _layout_mark_labels(self) -> list[tuple[ChartMarker, str, BoundingBox]]:
        """Return the labelled markers, each with its label text and bounding box.

        Each label is in the highest free row below every label that its marker's vertical line would cross.
        """
        by_priority = sorted(self._marks, key=lambda mark: (list(MARK_COLOURS).index(mark.kind), -mark.at.timestamp()))
        # Label one mark of each kind before a second mark of any kind.
        first_per_kind = [next(marks) for _, marks in itertools.groupby(by_priority, lambda mark: mark.kind)]
        labelled_marks = list(dict.fromkeys([*first_per_kind, *by_priority]))[:MAX_MARK_LABELS]
        placed_labels: list[tuple[ChartMarker, str, BoundingBox]] = []
        for mark in sorted(labelled_marks, key=lambda mark: mark.at):
            text = self._truncate_to_width(_sanitize_label(mark.label) or mark.kind, WIDTH * 0.42)
            x, width = self._scale_x(mark.at), self._measure_text(text) + 24
            lefts = [left for left in (x - 2, x + 2 - width) if MARGIN <= left <= WIDTH - MARGIN - width] or [MARGIN]
            crossed_bottoms = [box.bottom + 8 for _, _, box in placed_labels if box.left <= x <= box.right]
            tops = itertools.count(max(crossed_bottoms, default=self._header_bottom), ROW_HEIGHT + 4)
            boxes = (BoundingBox(left, top, left + width, top + ROW_HEIGHT - 4) for top in tops for left in lefts)
            free_box = next(box for box in boxes if not any(box.overlaps_box(placed[2]) for placed in placed_labels))
            placed_labels.append((mark, text, free_box))
        return placed_labels

    def _draw_marks(self) -> None:
        tops = {mark: box.top for mark, _, box in self.mark_labels}
        for mark in self._marks:
            x, top = self._scale_x(mark.at), round(tops.get(mark, self._top))
            dash_length = 20 if mark.kind == "fix" else 11
            for y in range(top, round(self._bottom), 20):
                self._draw_line([(x, y), (x, min(y + dash_length, self._bottom))], MARK_COLOURS[mark.kind], 4)
        for mark, text, box in self.mark_labels:
            self._canvas.rectangle([edge * OVERSAMPLING for edge in box], MARK_COLOURS[mark.kind])
            self._draw_text((box.left + 12, (box.top + box.bottom) / 2), text, BACKGROUND_COLOUR, bold=True)

    def _draw_curve(self, curve: ChartCurve) -> None:
        for segment in split_at_gaps(curve.samples):
            points = self._scale_samples(segment)
            self._draw_line(points, curve.colour, curve.width)
            for end in (points[0], points[-1]):  # also makes an isolated sample visible
                self._draw_dot(end, curve.colour, curve.width * 0.7)
        self._draw_dot(self._scale_samples(curve.samples)[-1], curve.colour, 10)

    def _draw_curve_labels(self) -> None:
        """Draw each label beside its curve's last sample, shifted vertically until it overlaps nothing."""
        points = [point for curve in self._curves for point in self._scale_samples(curve.samples)]
        occupied = [BoundingBox(x, y - 8, x, y + 8) for x, y in points]
        for curve in sorted(self._curves, key=lambda curve: curve.samples[-1][1]):
            x, y = self._scale_samples(curve.samples)[-1]
            value_text = _format_value(self._request.signal, curve.samples[-1][1])
            texts = (curve.name, f"was {value_text}" if x < self._right - STALE_DISTANCE_PIXELS else value_text)
            width = max(map(self._measure_text, texts))
            lefts = (min(x + 20, WIDTH - 12 - width), WIDTH - 12 - width)
            tops = sorted(range(round(self._top) - 24, round(self._bottom) - 56, 4), key=lambda top: abs(top + 38 - y))
            boxes = [BoundingBox(left, top, left + width, top + 76) for left in lefts for top in tops]
            box = next((box for box in boxes if not any(map(box.overlaps_box, occupied))), boxes[0])
            occupied.append(box)
            self._canvas.rectangle([edge * OVERSAMPLING for edge in box], BACKGROUND_COLOUR)
            for row, text in enumerate(texts):
                self._draw_text((box.left, box.top + 19 + 38 * row), text, curve.colour, bold=True)

    def _scale_x(self, timestamp: datetime) -> float:
        fraction = (timestamp - self._request.start) / (self._request.end - self._request.start)
        return self._left + fraction * (self._right - self._left)

    def _scale_y(self, value: float) -> float:
        return self._bottom - value / self._ticks[-1][0] * PLOT_HEIGHT

    def _scale_samples(self, samples: ChartPoints) -> list[Point]:
        return [(self._scale_x(timestamp), self._scale_y(value)) for timestamp, value in samples]

    def _draw_line(self, points: Sequence[Point], colour: str, width: int) -> None:
        scaled_points = [(x * OVERSAMPLING, y * OVERSAMPLING) for x, y in points]
        self._canvas.line(scaled_points, colour, width * OVERSAMPLING, "curve")

    def _draw_dot(self, centre: Point, colour: str, radius: float) -> None:
        self._canvas.circle((centre[0] * OVERSAMPLING, centre[1] * OVERSAMPLING), radius * OVERSAMPLING, colour)

    def _draw_text(
        self, position: Point, text: str, colour: str, *, size: int = TEXT_SIZE, anchor: str = "lm", bold: bool = False
    ) -> None:
        scaled_position = (position[0] * OVERSAMPLING, position[1] * OVERSAMPLING)
        self._canvas.text(scaled_position, text, colour, self._fonts[size], anchor, stroke_width=int(bold))

    def _measure_text(self, text: str, size: int = TEXT_SIZE) -> float:
        return self._fonts[size].getlength(text) / OVERSAMPLING

    def _truncate_to_width(self, text: str, max_width: float, size: int = TEXT_SIZE) -> str:
        while self._measure_text(text, size) > max_width:
            text = text[:-4].rstrip() + "..."
        return text

    def _wrap_title(self, title: str) -> list[str]:
        max_width = WIDTH - 2 * MARGIN
        if self._measure_text(title, TITLE_SIZE) <= max_width:
            return [title]
        fitting_length = len(self._truncate_to_width(title, max_width, TITLE_SIZE)) - 3
        end = title.rfind(" ", 0, fitting_length) + 1 or title.rfind("-", 0, fitting_length) + 1 or fitting_length
        first_line = title[:end]
        return [first_line, self._truncate_to_width(title[len(first_line) :].strip(), max_width, TITLE_SIZE)]


def split_at_gaps(samples: ChartPoints) -> Iterator[ChartPoints]:
    """Split `samples` where a sample is missing, so that no line interpolates across the gap."""
    steps = [(end - start).total_seconds() for (start, _), (end, _) in itertools.pairwise(samples)]
    median_step = statistics.median_low(steps) if steps else 0
    split_indexes = [index for index, step in enumerate(steps, 1) if step > median_step * MAX_STEP_RATIO]
    for start, end in itertools.pairwise([0, *split_indexes, len(samples)]):
        yield samples[start:end]


def compute_value_ticks(signal: ChartSignal, max_value: float) -> list[tuple[float, str]]:
    """Return up to five y-axis ticks that cover zero to `max_value`, as `(value, label)` pairs."""
    max_value = max(max_value, MIN_AXIS_MAXIMUM[signal])
    unit, suffix = _select_unit(signal, max_value)
    magnitude = 10 ** math.floor(math.log10(max_value / unit / 4))
    step = next(magnitude * factor for factor in (1, 2, 2.5, 5, 10, 20) if magnitude * factor * 4 >= max_value / unit)
    count = math.ceil(max_value / unit / step)
    return [(index * step * unit, f"{index * step:,g}{suffix}" if index else "0") for index in range(count + 1)]


def compute_time_ticks(start: datetime, end: datetime) -> list[tuple[datetime, str]]:
    """Return up to four x-axis ticks between `start` and `end`, as `(time, label)` pairs."""
    seconds = (end - start).total_seconds()
    whole_days_step = (int(seconds / SECONDS_PER_DAY / 4) + 1) * SECONDS_PER_DAY
    step = next((step for step in TIME_STEPS_SECONDS if seconds < step * 4), whole_days_step)
    epoch_times = range(math.ceil(start.timestamp() / step) * step, int(end.timestamp()) + 1, step)
    times = [datetime.fromtimestamp(epoch_time, UTC) for epoch_time in epoch_times] or [start.astimezone(UTC)]
    return [(time, f"{time:%d %b}" if step >= SECONDS_PER_DAY else f"{time:%H:%M}") for time in times]


def _build_curves(request: ChartRequest, chart_series: ChartSeries) -> list[ChartCurve]:
    """Return the curves of `chart_series` in drawing order: the thinner curve last, so that overlaps do not hide it."""

    def filter_samples(series: ChartPoints) -> ChartPoints:
        in_range = {timestamp: value for timestamp, value in series if request.start <= timestamp <= request.end}
        return tuple(sorted((timestamp, value) for timestamp, value in in_range.items() if 0 <= value < math.inf))

    name = "other pods" if request.suspects else "all pods"
    curves = [ChartCurve(name, HEALTHY_COLOUR, 5, filter_samples(chart_series.others))]
    if suspect_count := len(request.suspects):
        name = format_count(suspect_count, "bad pod") if suspect_count < 10 else "bad pods"
        curves.insert(0, ChartCurve(name, SUSPECT_COLOUR, 9, filter_samples(chart_series.suspects)))
    return [curve for curve in curves if curve.samples]


def _select_unit(signal: ChartSignal, value: float) -> tuple[float, str]:
    """Return the divisor and the suffix with which to display `value`."""
    match signal:
        case "errors":
            return 0.01, "%"
        case "latency":
            return (1, " s") if value >= 1 else (0.001, " ms")
        case "requests":
            return (1000, "k/s") if value >= 10_000 else (1, "/s")
        case "memory":
            return (2**30, " GiB") if value >= 2**31 else (2**20, " MiB")


def _format_value(signal: ChartSignal, value: float) -> str:
    formatters = {"errors": format_percent, "latency": format_latency, "requests": format_rate, "memory": format_bytes}
    return f"{value / 2**30:.1f} GiB" if signal == "memory" and value >= 2**30 else formatters[signal](value)


def _sanitize_label(text: str) -> str:
    """Return `text` masked and reduced to one ASCII line, because the built-in font has few other glyphs."""
    text = mask_secrets(text).translate({0x2013: "-", 0x2014: "-", 0x2019: "'", 0x2192: "->", 0xB7: "-"})
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", text[:200]) if not unicodedata.combining(char))
    return " ".join(unaccented.split()).encode("ascii", "replace").decode()
