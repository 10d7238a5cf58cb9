"""Channel states that reject writes, with the error codes of chat.postMessage and chat.update."""

from typing import Literal

from lab.slack.errors import RejectedRequestError

Operation = Literal["post", "reply", "edit"]
RESTRICTIONS: dict[str, dict[Operation, str]] = {
    "archived": {"post": "is_archived", "reply": "is_archived", "edit": "is_inactive"},
    "posting_restricted": {"post": "restricted_action", "reply": "restricted_action"},
    "read_only": {"post": "restricted_action_read_only_channel", "reply": "restricted_action_read_only_channel"},
    "thread_only": {"post": "restricted_action_thread_only_channel"},
    "non_threadable": {"reply": "restricted_action_non_threadable_channel"},
    "threads_locked": {"reply": "restricted_action_thread_locked"},
    "key_revoked": {"post": "ekm_access_denied", "reply": "ekm_access_denied", "edit": "ekm_access_denied"},
}


def check_restriction(restriction: str | None, operation: Operation) -> None:
    if restriction and (code := RESTRICTIONS[restriction].get(operation)):
        raise RejectedRequestError(code, f"the channel is {restriction}")
