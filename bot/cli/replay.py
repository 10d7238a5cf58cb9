"""Implementation of `triaged replay`: recomputes a recorded diagnosis without any backend."""

import json
from pathlib import Path

from pydantic import ValidationError
from rich.console import Console

from bot.errors import UsageError
from bot.views.json_output import render_check_json
from bot.views.terminal import get_exit_code, print_card, render_card_with_evidence
from graphs import recordings
from graphs.formatting import truncate_text
from graphs.models.recording import Recording
from graphs.models.run import Outcome, Report, TargetResolution

MAX_RECORDING_BYTES = 256 * 2**20


def run_replay(path: Path, as_json: bool) -> int:
    """Print the verdict for the recording at `path` and return the exit code."""
    recording = _read_recording(path)
    verdict, plan = recordings.replay(recording)
    location = TargetResolution(target=recording.workload.target)
    outcome = Outcome(kind="reported", at=recording.at)
    report = Report(request=recording.request, location=location, verdict=verdict, plan=plan, outcome=outcome)
    if as_json:
        fields = render_check_json(recording.cluster, report) | {"recorded_headline": recording.headline}
        print(json.dumps(fields, indent=2))
    else:
        comparison = "the same" if verdict.headline == recording.headline else f"different: {recording.headline}"
        footer = f"Recorded {recording.at:%F %T} UTC. The verdict then was {comparison}."
        print_card(Console(), render_card_with_evidence(recording.cluster, report, footer))
    return get_exit_code(report)


def _read_recording(path: Path) -> Recording:
    try:
        if path.stat().st_size > MAX_RECORDING_BYTES:
            limit = f"{MAX_RECORDING_BYTES // 2**20} MiB"
            raise UsageError(f"{path} is larger than {limit}, the size limit of a recording.")
        return Recording.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"] == ("version",):
            raise UsageError(f"{path} is in a format version that this triaged does not know. Upgrade it.") from None
        field = truncate_text(".".join(map(str, first_error["loc"])), 100)
        raise UsageError(f"{path} is not a recording: {field}: {first_error['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None


def write_recording(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}") from None
