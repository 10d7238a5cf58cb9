"""Links, paths and commands in the documentation."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from bot.store import Store
from bot.store.key_values import LINK_KEY

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_doc_links_resolve():
    def is_broken_link(page, file, anchor):
        target = page.parent / file if file else page
        return not target.exists() or (anchor and anchor not in list_anchors(target))

    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if is_broken_link(*link)] == []


def test_documented_paths_and_modules_exist():
    directories = "bot|graphs|integrations|tests|benchmarks|lab|stress|helm|docs"
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    paths = {path.rstrip(".") for path in re.findall(rf"(?<![\w/.-])(?:{directories})/[\w./*-]*", text)}
    modules = {name.replace(".", "/") for name in re.findall(rf"python -m ((?:{directories})[\w.]*)", text)}
    example_paths = {
        "graphs/actions/renew.py",
        "graphs/causes/old_certificate.py",
        "integrations/sources/uptime.py",
    }
    assert paths and modules
    missing = {path for path in paths if not any([*ROOT.glob(path), *ROOT.glob(f"tests/{path}")])}
    assert missing == example_paths
    assert [name for name in modules if not any([*ROOT.glob(f"{name}.py"), *ROOT.glob(f"{name}/__main__.py")])] == []


async def test_documented_commands_back_up_database_and_rotate_link_key():
    page, now = (ROOT / "docs/operations.md").read_text("utf-8"), datetime.now(UTC)
    with closing(Store("sqlite:///triaged.db")) as live_store:
        key = await live_store.key_values.get_or_create_token(LINK_KEY, 32, now)
        subprocess.run([sys.executable, "-c", re.search('python -c "(.*)"', page)[1]], check=True, timeout=30)
    with closing(Store("sqlite:///backup.db")) as restored_store:
        assert await restored_store.key_values.get_or_create_token(LINK_KEY, 32, now) == key
        with closing(sqlite3.connect("backup.db")) as connection, connection:
            connection.execute(re.search("`(DELETE .*?)`", page)[1])
        assert await restored_store.key_values.get_or_create_token(LINK_KEY, 32, now) != key
