"""Chart rendering, and chart uploads that do not delay other messages."""

import asyncio
import io
import itertools
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor
from structlog.testing import capture_logs

from bot.models.incident import ThreadReply
from bot.store.thread_replies import add_thread_reply
from bot.views import chart, chart_images
from graphs.errors import BackendError
from graphs.models.card import Card
from graphs.models.chart import ChartMarker, ChartRequest, ChartSeries
from graphs.models.cluster import Target

START = datetime(2027, 1, 2, 2, 40, tzinfo=UTC)
UPLOAD_STEPS = ["files.getUploadURLExternal", "upload", "files.completeUploadExternal"]


def get_time_at_minute(number):
    return START + timedelta(minutes=number)


def build_series(value, minutes=range(31)):
    return tuple((get_time_at_minute(number), value) for number in minutes)


def build_chart_request(**overrides):
    target = Target(namespace="shop", kind="Deployment", name="order-service")
    defaults = {
        "title": "Errors",
        "signal": "errors",
        "suspects": ("a",),
        "start": START,
        "end": get_time_at_minute(30),
    }
    return ChartRequest(target=target, **defaults | overrides)


def contains_colour(png, colour, column=None):
    image = Image.open(io.BytesIO(png))
    region = image.crop((column, 0, column + 1, image.height)) if column else image
    colour_counts = region.getcolors(region.width * region.height)
    return ImageColor.getrgb(colour) in {pixel_colour for _, pixel_colour in colour_counts}


CHART_SERIES = ChartSeries(suspects=build_series(0.48), others=build_series(0.002))


@pytest.mark.parametrize("signal", chart.SIGNAL_SUBTITLES)
def test_render_draws_suspect_series_only_if_request_has_suspects(signal):
    assert contains_colour(chart.render_chart(build_chart_request(signal=signal), CHART_SERIES), chart.SUSPECT_COLOUR)
    assert not contains_colour(
        chart.render_chart(build_chart_request(signal=signal, suspects=()), CHART_SERIES), chart.SUSPECT_COLOUR
    )


@pytest.mark.parametrize(
    "samples",
    [(), build_series(1, [0, 1]), build_series(math.nan), build_series(math.inf), build_series(1, range(40, 50))],
)
def test_render_with_too_few_samples_returns_none(samples):
    assert chart.render_chart(build_chart_request(), ChartSeries(suspects=samples, others=samples)) is None


def test_render_with_missing_samples_leaves_gap():
    png = chart.render_chart(build_chart_request(), ChartSeries(others=build_series(0.1, [*range(10), *range(20, 31)])))
    assert [contains_colour(png, chart.HEALTHY_COLOUR, column) for column in (200, 430, 700)] == [True, False, True]


@pytest.mark.parametrize(
    ("signal", "max_value", "expected_labels"),
    [
        ("errors", 0, "0|0.25%|0.5%|0.75%|1%"),
        ("errors", 1, "0|25%|50%|75%|100%"),
        ("latency", 0.28, "0|100 ms|200 ms|300 ms"),
        ("requests", 25_000, "0|10k/s|20k/s|30k/s"),
        ("memory", 3 * 2**30, "0|1 GiB|2 GiB|3 GiB"),
    ],
)
def test_value_ticks_are_rounded_and_have_units(signal, max_value, expected_labels):
    assert "|".join(label for _, label in chart.compute_value_ticks(signal, max_value)) == expected_labels


def test_time_ticks_use_utc():
    ticks = chart.compute_time_ticks(START.astimezone(timezone(timedelta(hours=5, minutes=45))), get_time_at_minute(30))
    assert [label for _, label in ticks] == ["02:40", "02:50", "03:00", "03:10"]


MARKS = st.builds(
    ChartMarker,
    at=st.floats(-1, 31).map(get_time_at_minute),
    label=st.text(max_size=80),
    kind=st.sampled_from(list(chart.MARK_COLOURS)),
)


@settings(max_examples=30)
@given(st.text() | st.just("W" * 9000), st.lists(MARKS, max_size=9), st.floats(0, 1e15))
def test_render_accepts_any_text_and_mark_labels_do_not_overlap(title, marks, value):
    drawing = chart.ChartRenderer(
        build_chart_request(title=title, markers=marks),
        [chart.ChartCurve("pods", chart.HEALTHY_COLOUR, 5, build_series(value))],
    )
    boxes = [box for _, _, box in drawing.mark_labels]
    assert not any(first_box.overlaps_box(second_box) for first_box, second_box in itertools.combinations(boxes, 2))
    assert all(box.left >= 0 and box.right <= chart.WIDTH for box in boxes)
    assert drawing.render_png().startswith(b"\x89PNG")


def test_render_masks_secret_in_title():
    first_png, second_png = (
        chart.render_chart(build_chart_request(title=f"password={secret}"), CHART_SERIES)
        for secret in ("hunter2", "swordfish")
    )
    assert first_png == second_png


def test_server_import_does_not_load_pillow():
    code = "import sys, bot.bootstrap.application; sys.exit('PIL' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.fixture
async def add_replies(harness, monkeypatch):
    """Open an incident and return a function that adds one thread reply with a chart and one without."""
    keys = itertools.count()
    await harness.fail_three_pods()

    async def fetch_default_series(_):
        return CHART_SERIES

    async def add_reply_pair(fetch_series=fetch_default_series, request=None):
        monkeypatch.setattr(harness.context.metrics, "query_chart_series", fetch_series)
        for chart_request in (request or build_chart_request(), None):
            key = f"note {next(keys)}"
            await harness.bot.store.write(
                add_thread_reply, 1, ThreadReply(key=key, card=Card(headline=key), chart=chart_request), harness.clock()
            )
        await harness.bot.dispatcher.poll_due_jobs()

    return add_reply_pair


def list_uploaded_charts(harness):
    return [file for file in harness.slack.files if file.title == "Errors"]


async def test_chart_is_uploaded_once_after_its_reply(harness, add_replies):
    await add_replies(
        request=build_chart_request(markers=(ChartMarker(at=get_time_at_minute(20), label="restart", kind="fix"),))
    )
    await harness.bot.wait_until_idle()
    (file,) = list_uploaded_charts(harness)
    assert file.name == "order-service-errors.png"
    assert file.thread_ts == harness.card.ts
    assert file.alt_text.endswith("1 bad pod against the others, 02:40 to 03:10 UTC. restart at 03:00.")
    assert contains_colour(file.bytes, chart.MARK_COLOURS["fix"])
    assert harness.slack.calls[-5:] == ["chat.postMessage", "chat.postMessage", *UPLOAD_STEPS]
    assert harness.thread[-1].text == "note 1"
    await harness.start_bot()
    assert list_uploaded_charts(harness) == [file]


async def test_chart_upload_after_failed_reply_waits_for_reply_retry(harness, add_replies):
    harness.slack.fail_calls("chat.postMessage", status=500)
    await add_replies()
    await harness.bot.wait_until_idle()
    assert list_uploaded_charts(harness) == []
    await harness.advance_time(seconds=10)
    assert len(list_uploaded_charts(harness)) == 1


@pytest.mark.parametrize("step", UPLOAD_STEPS)
async def test_blocked_upload_delays_no_reply_or_card_update(harness, add_replies, step):
    release, call_count = harness.slack.block_calls(step), harness.slack.calls.count(step)
    for number in range(5):
        await add_replies(request=build_chart_request(end=get_time_at_minute(25 + number)))
    await harness.slack.wait_until(
        lambda: harness.slack.calls.count(step) > call_count and harness.thread[-1].text == "note 9"
    )
    await harness.slack.click(harness.card, "Restart")
    await harness.slack.card_with("restarting")
    assert list_uploaded_charts(harness) == []
    release.set()
    await harness.bot.wait_until_idle()
    assert len(list_uploaded_charts(harness)) == 5


@pytest.mark.parametrize(
    ("step", "fault", "expected_error"),
    [
        (UPLOAD_STEPS[0], {"error": "missing_scope"}, "scopes"),
        (UPLOAD_STEPS[0], {"retry_after": 600}, "ratelimited"),
        (UPLOAD_STEPS[1], {"status": 500}, "upload refused"),
        (UPLOAD_STEPS[1], {"drop": True}, "unreachable"),
        (UPLOAD_STEPS[2], {"status": 503}, "malformed response"),
    ],
)
async def test_rejected_chart_is_logged_and_dropped(harness, add_replies, step, fault, expected_error):
    harness.slack.fail_calls(step, **fault)
    with capture_logs() as logs:
        await add_replies()
        await harness.advance_time(seconds=15)
    assert list_uploaded_charts(harness) == []
    assert [expected_error in entry["error"] for entry in logs if entry["event"] == "chart upload failed"] == [True]
    await add_replies()
    await harness.bot.wait_until_idle()
    assert len(list_uploaded_charts(harness)) == 1
    assert harness.thread[-1].text == "note 3"


async def raise_backend_error(_):
    raise BackendError("Prometheus is down.")


async def block_forever(_):
    await asyncio.Event().wait()


async def fetch_empty_series(_):
    return ChartSeries()


@pytest.mark.parametrize("fetch_series", [raise_backend_error, block_forever, fetch_empty_series])
async def test_reply_without_chart_samples_is_posted_without_chart(harness, add_replies, monkeypatch, fetch_series):
    monkeypatch.setattr(chart_images, "FETCH_TIMEOUT_SECONDS", 0)
    with capture_logs() as logs:
        await add_replies(fetch_series)
        await harness.bot.wait_until_idle()
    assert list_uploaded_charts(harness) == []
    assert harness.thread[-1].text == "note 1"
    assert [entry["incident"] for entry in logs if "chart" in entry["event"]] == [1]
