"""Build image archives without a registry or a container engine (called by recipe.sh).

Arguments:
    base                          pause:1 and python:1, from this host's Python and busybox
    ARCHIVE NAME:TAG DIR CMD...   python:1 with DIR laid over /
"""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

LAB_HOME = Path(os.environ["LAB_HOME"])
BASE_LAYER = LAB_HOME / "python.layer"
BUSYBOX = LAB_HOME / "deb/bin/busybox"


def add_tar_entry(tar: tarfile.TarFile, name: str, data: bytes = b"", **fields: object) -> None:
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(data), "mode": 0o755, **fields}.items():
        setattr(info, key, value)
    tar.addfile(info, io.BytesIO(data))


def run_command(*command: str | Path) -> bytes:
    return subprocess.check_output(command, timeout=300)


def build_layer(files: Iterable[Path] = (), links: Iterable[tuple[str, str]] = ()) -> bytes:
    """Return a root file system archive with busybox, `links`, and the host's `files` at their original paths."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        add_tar_entry(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        add_tar_entry(tar, "etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
        add_tar_entry(tar, "bin/busybox", BUSYBOX.read_bytes())
        applets = set(run_command(BUSYBOX, "--list").decode().split()) - {"busybox"}
        for name, target in [*((f"bin/{applet}", "busybox") for applet in sorted(applets)), *links]:
            add_tar_entry(tar, name, type=tarfile.SYMTYPE, linkname=target)
        for file in sorted(files):  # the mtime keeps .pyc files valid
            add_tar_entry(tar, str(file).lstrip("/"), file.read_bytes(), mtime=int(file.stat().st_mtime))
    return buffer.getvalue()


def build_python_layer() -> bytes:
    exe = Path(sys.executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    libdir = Path("/lib", sysconfig.get_config_var("MULTIARCH"))
    files = {
        file
        for file in stdlib.rglob("*")
        if file.is_file() and not re.search("/(config-|test/|site-packages/)", str(file))
    }
    # Libraries that binary wheels expect the system to have.
    wheel_libs = (
        "libstdc++.so.6 libgcc_s.so.1 libpthread.so.0 libdl.so.2 librt.so.1 libutil.so.1 libresolv.so.2 libz.so.1"
    )
    binaries = [exe, *stdlib.glob("lib-dynload/*.so"), *(libdir / lib for lib in wheel_libs.split())]
    ldd = run_command("ldd", *binaries).decode()
    files |= {*binaries, *(Path(os.path.normpath(name)) for name in re.findall(r"(/\S+) \(0x", ldd))}
    files |= {*Path("/usr/share/python-wheels").glob("*.whl")}  # for `python3 -m venv`
    return build_layer(files, [("usr/bin/python3", str(exe)), ("usr/bin/python", str(exe))])


def write_archive(path: str | Path, name: str, layers: list[bytes], run_config: Mapping[str, object]) -> None:
    digests = [hashlib.sha256(data).hexdigest() for data in layers]
    config = {
        "os": "linux",
        "architecture": run_command("dpkg", "--print-architecture").decode().strip(),
        "config": {"Env": ["PATH=/usr/bin:/bin"], **run_config},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        "history": [{"created_by": "mkimage.py"} for _ in layers],
    }
    manifest = [{"Config": "config.json", "RepoTags": [f"localhost/{name}"], "Layers": digests}]
    with tarfile.open(path, "w") as tar:
        add_tar_entry(tar, "manifest.json", json.dumps(manifest).encode())
        add_tar_entry(tar, "config.json", json.dumps(config).encode())
        for digest, data in zip(digests, layers, strict=True):
            add_tar_entry(tar, digest, data)


def write_base_images() -> None:
    BASE_LAYER.write_bytes(build_python_layer())
    write_archive(LAB_HOME / "images/pause.tar", "pause:1", [build_layer()], {"Cmd": ["sleep", "2147483647"]})
    write_archive(LAB_HOME / "images/python.tar", "python:1", [BASE_LAYER.read_bytes()], {"Cmd": ["python3"]})


def write_image(archive: str, name: str, directory: str, *cmd: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._/-]*:\w[\w.-]*", name):
        sys.exit(f"not NAME:TAG: {name}")
    top_layer = run_command("tar", "-c", "--owner=0", "--group=0", "-C", directory, ".")
    write_archive(archive, name, [BASE_LAYER.read_bytes(), top_layer], {"Cmd": cmd})


if __name__ == "__main__":
    write_base_images() if sys.argv[1:] == ["base"] else write_image(*sys.argv[1:])
