"""Builds a checkout's Dockerfile without a container engine (called by recipe.sh). Each FROM uses the Python that
runs this script, each RUN executes in a chroot, and pip sees only the wheels that recipe.sh fetched. Arguments:
ARCHIVE NAME:TAG CHECKOUT WHEEL_DIRECTORY"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any, Self

from mkimage import build_python_layer, run_command, write_archive

ARCHIVE, IMAGE_NAME = sys.argv[1:3]
BUILD_CONTEXT, WHEEL_DIRECTORY = map(Path, sys.argv[3:])
OFFLINE_PIP_ENV = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels", "PIP_QUIET": "1", "PIP_NO_CACHE_DIR": "1"}


@dataclass
class BuildStage:
    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": "/usr/bin:/bin"})
    config: dict[str, Any] = field(default_factory=lambda: {"WorkingDir": "/"})

    def resolve_path(self, name: str) -> Path:
        return self.root / Path(self.config["WorkingDir"], name).relative_to("/")

    def copy_files(self, arguments: list[str], stages: dict[str, Self]) -> None:
        flags = dict(argument[2:].split("=") for argument in arguments if argument.startswith("--"))
        *sources, target = (argument for argument in arguments if not argument.startswith("--"))
        for name in sources:
            source = stages[flags["from"]].resolve_path(name) if "from" in flags else BUILD_CONTEXT / name
            if source.is_dir():
                ignored = None if "from" in flags else shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, self.resolve_path(target), symlinks=True, ignore=ignored)
            else:
                shutil.copy(source, self.resolve_path(target))
        if "chown" in flags:
            run_command("chown", "-R", flags["chown"], self.resolve_path(target))

    def run_command(self, command: str, base_layer: Path) -> None:
        run_command("tar", "-xf", base_layer, "-C", self.root)
        shutil.copytree(WHEEL_DIRECTORY, self.root / "wheels", dirs_exist_ok=True)
        # The mounts are in a private namespace, and are removed when the command exits.
        chroot_script = (
            'mkdir -p "$0/dev"; touch "$0/dev/null"; mount --bind /dev/null "$0/dev/null"; '
            'mkdir -p "$0/dev/shm"; mount -t tmpfs tmpfs "$0/dev/shm"; exec /usr/sbin/chroot "$0" sh -c "$1"'
        )
        script = f"cd {self.config['WorkingDir']} && {command}"
        arguments = ["unshare", "-m", "sh", "-ec", chroot_script, str(self.root), script]
        subprocess.run(arguments, env=self.env | OFFLINE_PIP_ENV, timeout=600, check=True)


def parse_instructions() -> Iterator[list[str]]:
    for line in (BUILD_CONTEXT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if line and not line.startswith("#"):
            yield line.split(maxsplit=1)


def build_stages(directory: Path, base_layer: Path) -> BuildStage:
    stages: dict[str, BuildStage] = {}
    for instruction, argument in parse_instructions():
        if instruction == "FROM":
            stage = stages[argument.split()[-1]] = BuildStage(directory / str(len(stages)))
        elif instruction == "WORKDIR":
            stage.config["WorkingDir"] = argument
            stage.resolve_path(argument).mkdir(parents=True, exist_ok=True)
        elif instruction == "COPY":
            stage.copy_files(argument.split(), stages)
        elif instruction == "RUN":
            stage.run_command(argument, base_layer)
        elif instruction in ("ENV", "ARG"):  # ARG appears only in a build stage, so it can be treated as ENV
            name, _, value = argument.partition("=")
            stage.env[name] = Template(value).substitute(stage.env)
        elif instruction in ("USER", "ENTRYPOINT", "CMD"):
            stage.config[instruction.capitalize()] = argument if instruction == "USER" else json.loads(argument)
        elif instruction != "EXPOSE":
            sys.exit(f"lab/dockerfile.py does not know {instruction}")
    return stage


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="triaged-image-") as scratch:
        base_layer = Path(scratch, "python.layer")
        base_layer.write_bytes(build_python_layer())
        last = build_stages(Path(scratch), base_layer)
        layers = [base_layer.read_bytes(), run_command("tar", "-c", "--numeric-owner", "-C", last.root, ".")]
        write_archive(ARCHIVE, IMAGE_NAME, layers, last.config | {"Env": [f"{k}={v}" for k, v in last.env.items()]})
