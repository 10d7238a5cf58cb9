"""The types that define an action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphs.analysis.case import Case, CaseCollector
from graphs.models.cluster import Workload
from graphs.models.diagnosis import Cause, Suspect
from graphs.models.kinds import KUBERNETES
from graphs.models.writes import ActionName, Edit, Permission


@dataclass(frozen=True)
class Draft:
    """The writes that an action would make for a case, and the blockers that prevent them."""

    unsafe: Sequence[str | None]  # blockers; checked before the plan is offered and before each wave
    would_fail: str | None = None  # checked only before the offer; later the API server's response decides
    label: str = ""
    edit: Edit | None = None
    pods: Sequence[Suspect] = ()
    warning: str | None = None
    notes: Sequence[str | None] = ()
    undo: str = ""
    command: str | None = None  # the shell command that performs the first step manually


@dataclass(frozen=True)
class Action:
    name: ActionName
    permission: Permission  # must cover every write of its draft
    advice: str  # appended to the headline
    noun: str
    doing: str
    done: str  # {pods} is replaced with the evicted pods
    draft: Callable[[Case, Sequence[Suspect]], Draft]  # receives the pods that it may evict
    collectors: Sequence[CaseCollector[Any]] = ()  # must succeed; one replaces the default collector of its key
    platform: str = KUBERNETES
    shared_lock: Workload | None = None  # acquired before the edit, in addition to the workload's lock
    allows_pod_selection: bool = False  # the approver may exclude pods
    continuation_causes: tuple[Cause, ...] = ()  # other causes under which evictions continue after the edit
    shares_backlog: bool = False  # new pods are initially as slow as the existing ones
