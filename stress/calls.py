"""Trace event names of port calls. Naming a method that its port does not declare raises at import."""

from typing import get_protocol_members

from graphs.models.writes import Edit, Eviction
from graphs.ports import Platform


def format_platform_call(method: str) -> str:
    if method not in get_protocol_members(Platform):
        raise AttributeError(f"Platform has no method {method!r}.")
    return f"platform.{method}"


APPLY_OPERATION = format_platform_call("apply_operation")
EVICTION, EDIT = f"{APPLY_OPERATION}:{Eviction.kind}", f"{APPLY_OPERATION}:{Edit.kind}"
WRITE_LOCK = format_platform_call("write_lock")
LIST_HOSTS, FETCH_WORKLOAD = format_platform_call("list_hosts"), format_platform_call("fetch_workload")
WRITE_CALLS = (APPLY_OPERATION, WRITE_LOCK, format_platform_call("add_event"))
