"""Samples a server's stacks with py-spy, and attributes its CPU time to components."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from tempfile import NamedTemporaryFile

from benchmarks.speed.context import BenchmarkContext

PY_SPY = Path(sys.executable).with_name("py-spy")
SAMPLE_RATE = 500
OPTIONS = ("--format=raw", f"--rate={SAMPLE_RATE}", "--nonblocking", "--gil", "--full-filenames")
EXCLUDED_PATHS = ("/chat/chart_uploader.py", "/views/chart.py", "/views/chart_images.py")
# A sample is attributed to the component of its innermost matching frame.
COMPONENT_PATHS = {
    "Store": ("/bot/store/", "/sqlalchemy/"),
    "LangGraph and its checkpoints": ("/langgraph/", "/langchain_core/", "/aiosqlite/"),
    "Parsing Kubernetes's answers": ("/integrations/kubernetes/",),
    "Parsing Prometheus's answers": ("/integrations/prometheus/",),
    "HTTP clients and server": ("/aiohttp/", "/uvicorn/", "/starlette/", "/slack_", "/integrations/", "sslproto.py"),
    "Analysis": (
        "/graphs/analysis/",
        "/graphs/causes/",
        "/graphs/verdicts/",
        "/graphs/incident/",
        "/graphs/collectors/",
    ),
    "Jobs, cards and the recording": ("/bot/",),
}
OTHER_COMPONENT = "Event loop, and the rest"


@asynccontextmanager
async def profile_process(benchmark: BenchmarkContext, pid: int, name: str, runs: int) -> AsyncIterator[None]:
    """Profile process `pid` during the `with` block, if `benchmark` has a profile directory.

    Samples are appended to `name`.txt and to the results, so one profile can cover several servers.
    """
    if not (directory := benchmark.profile_directory):
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile() as stacks:
        command = (PY_SPY, "record", *OPTIONS, f"--pid={pid}", f"--output={stacks.name}")
        spy = await asyncio.create_subprocess_exec(*command, stdout=PIPE)
        try:
            assert spy.stdout
            if not await asyncio.wait_for(spy.stdout.readline(), 30):  # py-spy prints a line when sampling starts
                raise ChildProcessError(f"py-spy exited with {await spy.wait()}")
            yield
        finally:
            if spy.returncode is None:
                spy.send_signal(signal.SIGINT)
                await asyncio.wait_for(spy.communicate(), 30)
        with (directory / f"{name}.txt").open("ab") as profile:
            profile.write(Path(stacks.name).read_bytes())
        benchmark.results.profiled_runs[name] = benchmark.results.profiled_runs.get(name, 0) + runs
        _accumulate_cpu_time(Path(stacks.name).read_text(), benchmark.results.cpu_seconds.setdefault(name, {}))


def _accumulate_cpu_time(folded: str, seconds: dict[str, float]) -> None:
    for line in folded.splitlines():
        stack, _, samples = line.rpartition(" ")
        if not any(path in stack for path in EXCLUDED_PATHS):
            frames = reversed(stack.split(";"))
            components = (
                component
                for frame in frames
                for component, paths in COMPONENT_PATHS.items()
                if any(path in frame for path in paths)
            )
            component = next(components, OTHER_COMPONENT)
            seconds[component] = seconds.get(component, 0) + int(samples) / SAMPLE_RATE
