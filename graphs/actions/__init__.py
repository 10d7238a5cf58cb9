"""Remediation actions, one per file. All share the same approval, recheck, verification and stop handling."""

from importlib import import_module

from graphs.actions.draft import Action

FILES = (  # each module defines one ACTION
    "restart",
    "rollback",
    "scale",
    "cordon",
)

ACTIONS: dict[str, Action] = {
    action.name: action for action in (import_module(f"{__name__}.{file}").ACTION for file in FILES)
}
