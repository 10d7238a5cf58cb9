"""Run the model features against a real llama.cpp server: python -m benchmarks.models.local

Requires `llama-server` on the PATH, and downloads 270 MB. Prints all model output for review.
"""

import argparse
import asyncio
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import requests

from benchmarks.models import SMALL_MODEL
from benchmarks.models.weights import convert_weights
from bot.cli.ask import run_ask
from bot.cli.doctor.llm import check_models as doctor
from graphs.explanation.graph import ExplanationContext, build_explanation_graph
from graphs.models.policy import Policy
from graphs.ports import LanguageModel
from graphs.questions import model_client
from integrations.llm.settings import ModelSettings
from integrations.llm.token_limits import build_cli_model
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.scenarios import SCENARIOS
from tests.support.scenario_runs import run_scenario

TIMEOUT_SECONDS = 90
INCIDENTS = (
    "stuck-pods memory-leak deadlock bad-deploy bad-config missing-secret traffic-surge dependency-down bad-node "
    "unschedulable"
)
# The rules route the first two questions, so the model only summarises. It must route or decline the others.
QUESTIONS = (
    "How is order-service?",
    "Show the pods of order-service",
    "Is order-service throwing a wobbly at its customers?",
    "Does order-service feel like treacle?",
    "How greedy for RAM is order-service?",
    "Who is the product manager of order-service?",
)


@contextmanager
def run_llama_server(weights: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --threads-batch 1 --parallel 1 --ctx-size 4096 --temp 0"
    with (log := weights.with_suffix(".log")).open("w") as output:
        server = subprocess.Popen(
            ["nice", "llama-server", "-m", weights, *options.split()], stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 60
        while not _is_server_ready(port):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"llama-server did not start. See {log}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _is_server_ready(port: int) -> bool:
    with suppress(requests.RequestException):
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
    return False


async def explain_incidents(model: LanguageModel) -> None:
    totals, seconds = Counter[str](), []
    for name in INCIDENTS.split():
        run, started = await run_scenario(SCENARIOS[name].build_fleet()), time.monotonic()
        state = await build_explanation_graph().ainvoke(run.explanation_input, context=ExplanationContext(model, name))
        seconds.append(time.monotonic() - started)
        accepted = [statement for advice in state["advice"] for statement in advice.statements]
        totals.update(
            posted=bool(accepted), kept=len(accepted), dropped=len(state["dropped"]), failed=len(state["failures"])
        )
        print(f"\n{name}: {run.verdict.headline}", *state["failures"], sep="\n  ")
        for statement in accepted:
            print(f"  kept: {statement.text} {list(statement.cites)}")
        for rejection in state["dropped"]:
            print(f"  dropped: {rejection.statement.text} {list(rejection.statement.cites)}: {rejection.reason}")
    print(f"\n{len(seconds)} incidents, median {statistics.median(seconds):.0f} s: {dict(totals)}")
    if totals["failed"] == len(seconds):
        sys.exit("No call gave a usable reply.")


async def ask_questions(model: LanguageModel) -> None:
    model_client.MODEL_TIMEOUT_SECONDS = (
        TIMEOUT_SECONDS  # one shared core cannot generate a summary within the default timeout
    )
    context = replace(connect_simulated_backends(SCENARIOS["stuck-pods"].build_fleet(), Policy()), model=model)
    for question in QUESTIONS:
        print(f"\n$ triaged ask '{question}'")
        await run_ask(context, question, as_json=False, chart_path=None)


async def run_benchmark(url: str, only: str | None) -> None:
    settings = ModelSettings(cheap={"url": url, "name": SMALL_MODEL, "timeout": TIMEOUT_SECONDS, "reply_tokens": 250})
    (result,) = await doctor(settings)
    print(f"doctor: {result.level}, {result.text}")
    model = build_cli_model(settings, lambda: datetime.now(UTC))
    if only != "questions":
        await explain_incidents(model)
    if only != "incidents":
        await ask_questions(model)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models.local", description=__doc__)
    parser.add_argument("--weights", type=Path, default=Path("build/smollm2.gguf"), help="made if it is missing")
    parser.add_argument("--only", choices=["incidents", "questions"])
    options = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on the PATH. Install llama.cpp, for example from conda-forge.")
    if not options.weights.exists():
        options.weights.parent.mkdir(parents=True, exist_ok=True)
        convert_weights(options.weights)
    with run_llama_server(options.weights) as url:
        asyncio.run(run_benchmark(url, options.only))


if __name__ == "__main__":
    main()
