"""Implements Slack's three-step upload: reserve a URL, send the content, share the file."""

import secrets
from dataclasses import dataclass, replace
from typing import Any

from lab.slack.errors import RejectedRequestError
from lab.slack.messages import Json, Workspace

MAX_ALT_TEXT_LENGTH = 1000


@dataclass(frozen=True)
class File:
    name: str
    length: int
    alt_text: str
    bytes: bytes = b""
    title: str = ""
    channel: str | None = None
    thread_ts: str | None = None


class Uploads:
    def __init__(self, workspace: Workspace, base_url: str) -> None:
        self.completed: list[File] = []
        self._workspace = workspace
        self._base_url = base_url
        self._pending: dict[str, File] = {}

    def reserve_upload(self, args: Json) -> Json:
        length, alt_text = str(args.get("length", "")), args.get("alt_txt", "")
        if not args.get("filename") or not length.isdigit():
            raise RejectedRequestError("invalid_arguments", "needs filename and length")
        if int(length) == 0:
            raise RejectedRequestError("missing_argument", "length is 0")
        if len(alt_text) > MAX_ALT_TEXT_LENGTH:
            raise RejectedRequestError("alt_txt_too_large", f"{len(alt_text)} characters, over {MAX_ALT_TEXT_LENGTH}")
        file_id = f"F{secrets.token_hex(5).upper()}"
        self._pending[file_id] = File(args["filename"], int(length), alt_text)
        return {"upload_url": self._base_url + file_id, "file_id": file_id}

    def receive_content(self, file_id: str, content: bytes) -> str:
        file = self._pending.get(file_id)
        if file is None or len(content) != file.length:
            raise RejectedRequestError("upload_failed", f"no upload of {len(content)} bytes was reserved as {file_id}")
        self._pending[file_id] = replace(file, bytes=content)
        return f"OK - {len(content)}"

    def complete_upload(self, entries: Any, channel: str | None, thread_ts: str | None) -> Json:
        if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
            raise RejectedRequestError("invalid_arguments", "files must be a list of objects")
        parent = self._workspace.messages.get(thread_ts or "")
        results = []
        for entry in entries:
            file = self._pending.pop(entry.get("id"), None)
            if file is None or not file.bytes:
                raise RejectedRequestError("file_not_found", repr(entry.get("id")))
            title = entry.get("title") or file.name
            self.completed.append(replace(file, title=title, channel=channel, thread_ts=parent.ts if parent else None))
            results.append({"id": entry["id"], "title": title})
        self._workspace.notify_change()
        return {"files": results}
