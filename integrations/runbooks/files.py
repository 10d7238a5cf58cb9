"""Finds the runbook files in a directory and decodes them from common editor encodings."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from graphs.errors import BackendError

SUFFIXES = (".md", ".markdown", ".mdx")
MAX_FILE_BYTES, MAX_TOTAL_BYTES = 256 * 2**10, 8 * 2**20
MAX_FILES, MAX_DIRECTORY_ENTRIES = 2_000, 20_000


class UnreadableFileError(Exception):
    """A runbook file cannot be read. The message gives the reason for skipping it."""


class RunbookFile(NamedTuple):
    """A file's path and stat data. Two instances are equal while the file is unmodified."""

    path: Path
    size: int
    version: tuple[int, int, int]


def scan_directory(directory: Path) -> tuple[dict[str, RunbookFile], dict[str, str]]:
    """Return the runbook files in `directory` by name, and the reason for each skipped name."""
    root, files, skipped = Path(os.path.realpath(directory.expanduser())), {}, {}
    try:
        os.scandir(root).close()
    except OSError as error:
        raise BackendError(f"Cannot read runbooks.directory {directory}: {error.strerror}.") from None
    seen_paths: set[Path] = set()
    for name, entry in _walk_directory(root):
        if isinstance(entry, str):
            skipped[name] = entry
        elif entry.path not in seen_paths:
            seen_paths.add(entry.path)
            files[name] = entry
    if len(files) > MAX_FILES or sum(file.size for file in files.values()) > MAX_TOTAL_BYTES:
        message = f"runbooks.directory may hold {MAX_FILES:,} runbooks, of {MAX_TOTAL_BYTES >> 20} MiB in all."
        raise BackendError(message)
    return files, skipped


def _walk_directory(root: Path) -> Iterator[tuple[str, RunbookFile | str]]:
    """Yield each relative path under `root` with its file, or the reason for skipping it. Symlinks that resolve inside
    `root` are followed, because a mounted ConfigMap consists of symlinks."""
    pending, visited, remaining_entries = [root], {root}, MAX_DIRECTORY_ENTRIES
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as entries:
                names = sorted(entry.name for entry in islice(entries, remaining_entries + 1))
        except OSError as error:
            yield directory.relative_to(root).as_posix(), str(error.strerror)
            continue
        if (remaining_entries := remaining_entries - len(names)) < 0:
            raise BackendError(f"runbooks.directory has over {MAX_DIRECTORY_ENTRIES:,} entries. Name a narrower one.")
        for path in (directory / name for name in names if not name.startswith(".")):
            is_directory = os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises where access is denied
            if not is_directory and path.suffix.lower() not in SUFFIXES:
                continue
            name, real_path = path.relative_to(root).as_posix(), Path(os.path.realpath(path))
            if not real_path.is_relative_to(root):
                yield name, "links out of the directory"
            elif not is_directory:
                yield name, _stat_file(real_path)
            elif real_path not in visited:
                visited.add(real_path)
                pending.append(path)


def _stat_file(path: Path) -> RunbookFile | str:
    """Return the `RunbookFile` for `path`, or the reason for skipping it."""
    try:
        file_stat = path.stat()
    except OSError as error:
        return str(error.strerror)
    if not stat.S_ISREG(file_stat.st_mode):
        return "not a plain file"
    if file_stat.st_size > MAX_FILE_BYTES:
        return f"over {MAX_FILE_BYTES >> 10} KiB"
    return RunbookFile(path, file_stat.st_size, (file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_ctime_ns))


def read_runbook(file: RunbookFile) -> str:
    try:
        with file.path.open("rb") as stream:
            text = decode_text(stream.read(MAX_FILE_BYTES))
    except OSError as error:
        raise UnreadableFileError(error.strerror) from None
    if "\0" in text:
        raise UnreadableFileError("not text")
    return re.sub("\r\n?", "\n", text)


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-16 or UTF-8, or else as the Windows encodings GB18030 or CP1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    text = data.decode("utf-8-sig", "replace")
    # Accept UTF-8 if at most 20% of the non-ASCII characters are invalid.
    if text.count("\ufffd") * 5 <= len(re.findall(r"[^\x00-\x7f]", text)):
        return text
    paired_byte_count = 2 * len(re.findall(rb"[\xa1-\xfe]{2}", data))
    is_chinese = paired_byte_count > 0.7 * len(re.findall(rb"[\x80-\xff]", data))
    return data.decode("gb18030" if is_chinese else "cp1252", "replace")
