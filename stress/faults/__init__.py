"""Fault injection: slow, failing or malformed Prometheus, API server and Slack, and a full disk. Requires the lab."""

import asyncio
import random
import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

from lab import cluster
from lab.sandbox import Sandbox
from stress.faults import procedures
from stress.faults.modes import FAULT_KINDS, FAULT_MODES, FaultMode
from stress.faults.service import FaultyService
from stress.faults.trials import FaultTrial, FaultTrialResult, run_fault_trial
from stress.measurements import Measurement, SuiteOptions

PROMETHEUS, API_SERVER = attrgetter("prometheus"), attrgetter("api_server")
MASKED_OUTPUTS = ("Slack", "a recording", "saved logs")


async def run_suite(options: SuiteOptions) -> list[Measurement]:
    if "sqlite" not in options.databases:
        return []
    trial_groups = {
        name: [trial for trial in trial_group if options.name_filter in trial.name]
        for name, trial_group in _build_trial_groups(options).items()
    }
    if not any(trial_groups.values()):
        return []
    try:
        cluster.get_state_directory()
    except cluster.NotInLab:
        return [Measurement("Trials", "none: run this under `lab/recipe.sh run`", "all", passed=False)]
    # Handle SIGTERM like Ctrl-C, so that the servers stop and their disks are unmounted.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, signal.raise_signal, signal.SIGINT)
    await Sandbox.delete_all()
    sandbox, directory = await Sandbox.create(), Path(tempfile.mkdtemp(prefix="triaged-faults-"))
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(
                    _run_trial_group(
                        trials, FaultyService(sandbox, name, 1 if options.is_short else 2), directory / name
                    )
                )
                for name, trials in trial_groups.items()
                if trials
            ]
    finally:
        await sandbox.delete()
    results = [result for task in tasks for result in task.result()]
    if not any(result.problems for result in results):
        shutil.rmtree(directory)
    return _summarize_results(results, is_full_run=not options.name_filter)


def _build_trial_groups(options: SuiteOptions) -> dict[str, list[FaultTrial]]:
    """Return the trials by group name. Groups run concurrently, each on its own service.

    Within a group, the trials that evict pods come last.
    """
    rng = random.Random(options.seed)
    sampled_modes = [rng.choice([mode for mode in FAULT_MODES if mode.kind == kind]) for kind in FAULT_KINDS]
    modes = sampled_modes if options.is_short else FAULT_MODES
    # Slack's timeout is fixed, so `--short` splits its modes over two groups.
    forwarded_modes, dropped_modes = (modes[:1], modes[1:]) if options.is_short else (modes, modes)
    return {
        "metrics": _build_prometheus_trials(modes, options.is_short),
        "cluster": _build_api_server_trials(modes, options.is_short),
        "chat": _build_slack_trials(dropped_modes),
        "disk": _build_disk_trials() + [_build_slack_alert_trial(mode.enable_forwarding()) for mode in forwarded_modes],
    }


def _build_prometheus_trials(modes: Sequence[FaultMode], is_short: bool) -> list[FaultTrial]:
    procedure = partial(procedures.fail_backend_at_alert_and_click, PROMETHEUS, "Prometheus")
    trials = [FaultTrial(f"Prometheus: {mode.name}", (partial(procedure, mode),)) for mode in modes]
    trials.append(
        FaultTrial(
            "Prometheus: during a fix", (partial(procedures.fail_backend_during_fix, PROMETHEUS, modes),), evicts=True
        )
    )
    timeout_procedure = partial(procedures.fail_backend_until_fix_timeout, PROMETHEUS, FAULT_MODES[-1])
    short_timeout = {"TRIAGED_FIX__VERIFY_TIMEOUT": "25s"}
    return (
        trials
        if is_short
        else [
            *trials,
            _build_recovery_trial("Prometheus", PROMETHEUS),
            FaultTrial("Prometheus: until the fix gives up", (timeout_procedure,), evicts=True, settings=short_timeout),
        ]
    )


def _build_api_server_trials(modes: Sequence[FaultMode], is_short: bool) -> list[FaultTrial]:
    procedure = partial(procedures.fail_backend_at_alert_and_click, API_SERVER, "Kubernetes")
    trials = [
        FaultTrial(
            f"API server: {mode.name}", (partial(procedure, mode), partial(procedures.fail_eviction_request, mode))
        )
        for mode in modes
    ]
    trials.append(
        FaultTrial(
            "API server: during a fix", (partial(procedures.fail_backend_during_fix, API_SERVER, modes),), evicts=True
        )
    )
    return trials if is_short else [*trials, _build_recovery_trial("API server", API_SERVER)]


def _build_recovery_trial(name: str, get_proxy: procedures.ProxyGetter) -> FaultTrial:
    return FaultTrial(
        f"{name}: recovery without a request",
        (partial(procedures.check_automatic_recovery, get_proxy, FAULT_MODES[-1]),),
    )


def _build_slack_trials(modes: Sequence[FaultMode]) -> list[FaultTrial]:
    return [
        *map(_build_slack_alert_trial, modes),
        FaultTrial("Slack: during a fix", (partial(procedures.fail_slack_during_fix, modes),), evicts=True),
    ]


def _build_slack_alert_trial(mode: FaultMode) -> FaultTrial:
    return FaultTrial(f"Slack: {mode.name}", (partial(procedures.fail_slack_at_alert_and_click, mode),))


def _build_disk_trials() -> list[FaultTrial]:
    return [
        FaultTrial("disk full: at the alert and the click", (procedures.fill_disk_at_alert_and_click,)),
        FaultTrial("disk full: during a fix", (procedures.fill_disk_during_fix,), evicts=True),
    ]


async def _run_trial_group(
    trials: Sequence[FaultTrial], service: FaultyService, directory: Path
) -> list[FaultTrialResult]:
    await service.deploy_workload()
    results = []
    for index, trial in enumerate(sorted(trials, key=lambda trial: trial.evicts)):
        if not service.failing_pods or await service.list_evicted_pods():
            await service.inject_errors()
        results.append(await run_fault_trial(trial, service, directory / str(index)))
    return results


def _summarize_results(results: Sequence[FaultTrialResult], is_full_run: bool) -> list[Measurement]:
    problems = Counter(problem for result in results for problem, _ in result.problems)
    masked_outputs = {output for result in results for output in result.masked_outputs} & set(MASKED_OUTPUTS)
    coverage = [
        Measurement.expect_at_least(
            "Outputs that contain the test secret, masked", len(masked_outputs), len(MASKED_OUTPUTS)
        )
    ]
    return [
        Measurement.expect_zero("Incorrect cards or answers", problems["incorrect"]),
        Measurement.expect_zero("Wrong actions", problems["wrong action"]),
        Measurement.expect_zero("No report or recovery in time, in the same process", problems["no recovery"]),
        Measurement.expect_zero("Duplicate cards or replies", problems["duplicate"]),
        Measurement.expect_zero("Planted secrets in Slack, the database, a recording or the log", problems["leak"]),
        *(coverage if is_full_run else []),  # a single trial does not write every output
    ]
