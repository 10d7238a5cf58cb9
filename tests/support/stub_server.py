"""A local stub HTTP server, and a Hypothesis strategy that corrupts JSON documents."""

import inspect
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import strategies as st


@asynccontextmanager
async def start_stub_server():
    """Yield a server. The test sets its `respond` to a function from a request to a response or a JSON body."""

    async def handle_request(request):
        server.requests.append(request)
        response = server.respond(request)
        response = await response if inspect.isawaitable(response) else response
        return response if isinstance(response, web.StreamResponse) else web.json_response(response)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with TestServer(app) as server:
        server.requests = []
        server.address = str(server.make_url("")).rstrip("/")
        yield server


@st.composite
def corrupt_document(draw, document):
    """Draw a copy of `document` with one value, at any depth, removed or replaced by an arbitrary JSON value."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 9:
        return draw(st.sampled_from([None, 7, 1e400, True, "", "x", "\ud800", [], [1], {}, {"x": 1}]))
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 9)) == 9:
        del copy[key]
    else:
        copy[key] = draw(corrupt_document(copy[key]))
    return copy
