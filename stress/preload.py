"""Modules that the fork server preloads, so that a server starts in a fraction of a second."""

import gc
import importlib

for module in (
    "stress.server_process",
    "stress.hooks",
    "bot.settings.loader",
    "bot.jobs.procrastinate_pool",
    "integrations.slack.events_route",
    "integrations.slack.listener",
    "integrations.slack.socket_mode",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "uvicorn.lifespan.on",
    "uvicorn.protocols.http.httptools_impl",
):
    importlib.import_module(module)
gc.freeze()  # prevents each child's first garbage collection from copying every memory page
