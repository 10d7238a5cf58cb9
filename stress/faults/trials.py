"""Runs one fault trial on its own server, and classifies its problems."""

import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lab.bot import AlertRefused, BotNotRunning
from stress.faults import secrets
from stress.faults.environment import FalseStatementError, FaultEnvironment, WrongActionError, open_fault_environment
from stress.faults.service import FaultyService

ProblemKind = Literal["incorrect", "wrong action", "no recovery", "duplicate", "leak"]


@dataclass(frozen=True)
class FaultTrial:
    name: str
    procedures: tuple[Callable[[FaultEnvironment], Awaitable[None]], ...]
    evicts: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass
class FaultTrialResult:
    problems: list[tuple[ProblemKind, str]] = field(default_factory=list)
    masked_outputs: set[str] = field(default_factory=set)  # proves that the fake secret reached these outputs


async def run_fault_trial(trial: FaultTrial, service: FaultyService, directory: Path) -> FaultTrialResult:
    result, started_at = FaultTrialResult(), time.monotonic()
    async with open_fault_environment(service, directory, trial.settings) as environment:
        result.problems += await _run_procedures(trial, environment)
        result.problems += [("duplicate", text) for text in environment.duplicate_messages]
        outputs = environment.collect_outputs() | (
            await environment.export_stored_data() if trial.evicts and not result.problems else {}
        )
        for output_name, text in outputs.items():
            if (index := text.find(secrets.CANARY)) >= 0:
                result.problems.append(("leak", f"in {output_name}: {text[max(index - 80, 0) : index + 40]!r}"))
            if secrets.MASKED_CONNECTION_STRING in text:
                result.masked_outputs.add(output_name)
    print(
        f"{'FAILED' if result.problems else 'ok'}: {trial.name} ({time.monotonic() - started_at:.0f} s)",
        file=sys.stderr,
    )
    for problem, detail in result.problems:
        print(f"  {problem}: {detail}\n  The server's log is {environment.bot.log_file}", file=sys.stderr)
    return result


async def _run_procedures(trial: FaultTrial, environment: FaultEnvironment) -> list[tuple[ProblemKind, str]]:
    pid = environment.bot.pid
    try:
        for procedure in trial.procedures:
            await procedure(environment)
        return [] if environment.bot.pid == pid else [("no recovery", "the server was restarted")]
    except FalseStatementError as error:
        return [("incorrect", str(error))]
    except WrongActionError as error:
        return [("wrong action", str(error))]
    except (TimeoutError, AlertRefused, BotNotRunning) as error:
        return [("no recovery", str(error))]
