"""Tests of runbook loading, search and citations."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.errors import BackendError, DeclinedError
from graphs.tools import TOOLS
from integrations.runbooks import files
from integrations.runbooks.index import RunbookIndex
from integrations.runbooks.passages import MAX_PASSAGE_LENGTH, split_runbook
from tests.simulation import build_context

ENGLISH = "# Database\n\n## Connection pool exhausted\n\nRaise POOL_SIZE at the café.\n"
CHINESE = "# 缓存\n\n## 缓存雪崩\n\n先对入口限流。再预热热点数据。\n"
search_runbooks = TOOLS["runbooks"].coroutine
RUNBOOK_FILES = {
    "database.md": ENGLISH + "\n## Failover\n\n```sh\n# promote the replica\npg_ctl promote\n```\n",
    "cache.md": CHINESE + "\n## 请求超时\n\n检查Redis的慢查询。\n",
    "tls.md": "Certificates\n===\n\nRotating\n---\n\nRun cmctl renew, then restart the ingress. Kibana may blink.\n"
    "It is back within a minute or two, and nobody needs to be told. The tool has a free licence.\n",
    "alerts/errors.md": "---\ntitle: Many 5xx\nalerts: [HighErrorRate]\n---\n## Mitigation\n\nShed load.\n",
    "order-service.md": "# Orders\n\n## Stuck checkout\n\nDrain the basket queue.\n",
}


def create_index(content, directory="runbooks"):
    for name, text in content.items():
        (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return RunbookIndex(Path(directory))


async def search_citations(index, text):
    return [passage.citation for passage in (await index.search_passages(text)).passages]


async def test_runbook_search_cites_only_strong_matches_by_file_and_heading(fleet):
    context = replace(build_context(fleet), runbooks=create_index(RUNBOOK_FILES))
    expected = {
        "What do I do when the connection pool is exhausted?": "database.md > Database > Connection pool exhausted",
        "how do we promote a replica": "database.md > Database > Failover",
        "How to rotate certificates?": "tls.md > Certificates > Rotating",
        "how do I fail over the database": "database.md > Database > Failover",
        "how to restart the ingress": "tls.md > Certificates > Rotating",
        "how do I renew a licence": None,
        "runbook for higherrorrate": "alerts/errors.md > Mitigation",
        "is there a runbook for a high error rate?": "alerts/errors.md > Mitigation",
        "缓存雪崩了怎么办": "cache.md > 缓存 > 缓存雪崩",
        "请求超时怎么处理": "cache.md > 缓存 > 请求超时",
        "手册里关于redis慢查询是怎么说的": "cache.md > 缓存 > 请求超时",
        "how do I rotate kafka certificates?": None,
        "runbook for kibana": None,
        "how do I resize the node pool": None,
        "缓存穿透怎么办": None,
        "数据丢失怎么处理": None,
    }
    results = {question: await search_runbooks(context, question) for question in expected}
    assert {q: p.claims[0].source if p.figures["passages"] else None for q, p in results.items()} == expected
    assert results["runbook for kibana"].headline == 'Nothing found: no good match for "kibana" in 5 runbooks.'
    assert results["how do we promote a replica"].claims[0].text == "# promote the replica\npg_ctl promote"


async def test_runbook_search_for_service_returns_own_or_general_runbook(fleet):
    context, target = replace(build_context(fleet), runbooks=create_index(RUNBOOK_FILES)), fleet.target
    assert (await search_runbooks(context, "shop/order-service's runbook", target)).figures[
        "file"
    ] == "order-service.md"
    assert (await search_runbooks(context, "runbook?", target, ["HighErrorRate"])).figures["file"] == "alerts/errors.md"
    general = await search_runbooks(context, "how to fix an exhausted pool in order-service", target)
    assert general.headline.endswith("Connection pool exhausted. It does not name order-service.")
    assert (await search_runbooks(context, "how do I failover order-service", target)).figures["passages"] == 0
    with pytest.raises(DeclinedError, match="should be about"):
        await search_runbooks(context, "is there a runbook?")
    with pytest.raises(DeclinedError, match=r"runbooks\.directory"):
        await search_runbooks(build_context(fleet), "failover")


@pytest.mark.parametrize(
    ("text", "encoding", "newline"),
    [
        (ENGLISH, "utf-8-sig", "\r\n"),
        (ENGLISH, "cp1252", "\r"),
        (CHINESE, "utf-16", "\r\n"),
        (CHINESE, "gbk", "\r\n"),
    ],
)
async def test_index_returns_same_passage_for_common_encodings_and_line_endings(text, encoding, newline):
    index = create_index({"A.MD": f"---\ntags: [zebra]\n---\n{text}".replace("\n", newline).encode(encoding)})
    (passage,) = (await index.search_passages("zebra")).passages
    title_line, _, heading_line, _, body = text.splitlines()
    assert passage.headings == ((title_line[2:], heading_line[3:]))
    assert passage.text == body


async def test_index_skips_and_reports_invalid_files():
    create_index({"private.md": "# Zebra\n\nOutside."}, "elsewhere")
    oversized_text = "# Zebra\n\n" + "x" * files.MAX_FILE_BYTES
    index = create_index(
        {"ok.md": ENGLISH, "big.md": oversized_text, "image.md": b"\x89PNG\0 zebra", ".git/a.md": "# Zebra\n\nHidden."}
    )
    links = {"out.md": "../elsewhere/private.md", "out": "../elsewhere", "loop": ".", "self.md": "self.md"}
    for name, destination in links.items():
        Path("runbooks", name).symlink_to(destination)
    os.mkfifo("runbooks/pipe.md")
    result = await index.search_passages("zebra")
    assert result.passages == (())
    assert result.file_count == 1
    assert result.skipped == (
        "big.md (over 256 KiB)",
        "image.md (not text)",
        "out (links out of the directory)",
        "out.md (links out of the directory)",
        "pipe.md (not a plain file)",
        "self.md (Too many levels of symbolic links)",
    )


async def test_index_reloads_after_config_map_update():
    create_index({"..1/db/a.md": ENGLISH, "..1/gone.md": CHINESE, "..2/db/a.md": "# Vacuum\n\nRun it."})
    for name, destination in {"..data": "..1", "db": "..data/db", "gone.md": "..data/gone.md"}.items():
        Path("runbooks", name).symlink_to(destination)
    index = RunbookIndex(Path("runbooks"))
    assert await search_citations(index, "雪崩") == ["gone.md > 缓存 > 缓存雪崩"]

    Path("runbooks/..new").symlink_to("..2")
    Path("runbooks/..new").replace("runbooks/..data")
    assert [await search_citations(index, text) for text in ("雪崩", "pool", "vacuum")] == [
        [],
        [],
        ["db/a.md > Vacuum"],
    ]
    Path("runbooks/db/a.md").write_text("# Reindex\n\nRun it.")
    assert await search_citations(index, "reindex") == ["db/a.md > Reindex"]


async def test_missing_or_oversized_directory_raises_backend_error(monkeypatch):
    with pytest.raises(BackendError, match="missing: No such file"):
        await RunbookIndex(Path("missing")).search_passages("pool")
    monkeypatch.setattr(files, "MAX_FILES", 4)
    with pytest.raises(BackendError, match="may hold 4 runbooks"):
        await create_index(RUNBOOK_FILES).search_passages("pool")


async def test_runbook_secrets_are_masked_and_not_searchable():
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEsecretline\n" * 200 + "-----END RSA PRIVATE KEY-----"
    index = create_index({"a.md": f"# Login\n\npsql postgres://app:hunter2@db/shop\n\n{key}\n"})
    (passage,) = (await index.search_passages("login")).passages
    assert passage.text == "psql postgres://app:[masked]@db/shop\n[masked]"
    assert await search_citations(index, "login hunter2") == []


async def test_index_with_arbitrary_file_and_query_returns_bounded_passages():
    index = create_index(RUNBOOK_FILES)
    special_tokens = st.sampled_from([*"\"'*^:(){}-+#`>\n 库_²\u0301", "NEAR", "OR", "NOT", "pool", "---\n", "x" * 600])

    @given(st.lists(special_tokens | st.text(max_size=3)).map("".join), st.binary())
    def check_bounds(text, data):
        assert len(index._search_blocking(text, text[:9]).passages) <= 4
        assert all(
            0 < len(passage.text) <= MAX_PASSAGE_LENGTH
            for passage in split_runbook("a.md", text + files.decode_text(data))[1]
        )

    check_bounds()
