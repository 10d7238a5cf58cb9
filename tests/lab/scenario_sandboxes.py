"""Provides each scenario test with a sandbox whose workloads are ready and serving."""

import asyncio
import itertools
import time
from dataclasses import dataclass

from lab.sandbox import Sandbox
from lab.workload import Workload

HISTORY_SECONDS = 150  # long enough for the healthy samples to outnumber those of the fault


@dataclass(frozen=True)
class ScenarioSetup:
    workloads: tuple[Workload, ...]
    needs_history: bool


def require_workloads(*workloads, needs_history=False):
    """Return a decorator that declares the `workloads` of a test.

    With `needs_history`, the workloads start early and accumulate metrics while other tests run.
    """

    def attach_setup(test):
        test.cast = ScenarioSetup(workloads, needs_history)
        return test

    return attach_setup


class SandboxScheduler:
    def __init__(self, tests):
        self._tests = tests
        self._next_tests = dict(itertools.pairwise(tests))
        self._sandboxes = {}

    async def start_history_sandboxes(self):
        for test in self._tests:
            if test.cast.needs_history:
                await self._start_sandbox(test)

    async def _start_sandbox(self, test):
        if test not in self._sandboxes:
            sandbox = await Sandbox.create()
            for workload in test.cast.workloads:
                await sandbox.deploy(workload)
            self._sandboxes[test] = sandbox, time.monotonic()
        return self._sandboxes[test]

    async def wait_for_sandbox(self, test):
        sandbox, started_at = await self._start_sandbox(test)
        for workload in test.cast.workloads:
            pods = await sandbox.wait_for_rollout(workload)
            if workload.rate:
                await sandbox.wait_for_series(pods, 'increase(http_requests_total{$here,code="200"}[30s]) > 0')
        if (
            test in self._next_tests
        ):  # start the next sandbox now: Prometheus needs about 15 s to discover pods and scrape them twice
            await self._start_sandbox(self._next_tests[test])
        if test.cast.needs_history:
            await asyncio.sleep(started_at + HISTORY_SECONDS - time.monotonic())
        return sandbox
