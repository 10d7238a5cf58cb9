"""Extracts and installs the code examples in docs/."""

import re
import tomllib
from pathlib import Path

EXTENSION_PAGES = {
    "current": Path(__file__).parents[1] / "docs" / "extending.md",
    "released": Path(__file__).parent / "support" / "released_extensions.md",
}


def read_example(page, language):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def install_example(page, directory):
    """Install the Python example of `page` in `directory`, as a package with the documented entry point."""
    ((group, entry_points),) = tomllib.loads(read_example(page, "toml"))["project"]["entry-points"].items()
    ((name, target),) = entry_points.items()
    module = target.partition(":")[0]
    (directory / f"{module}.py").write_text(read_example(page, "python"))
    (dist_info := directory / f"{module}-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
