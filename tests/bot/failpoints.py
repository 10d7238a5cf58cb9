"""Simulates a process crash at a chosen call."""

import asyncio
from functools import partial
from types import SimpleNamespace


def crash_at_call(monkeypatch, owner, name, after):
    """Patch `owner.name` so that its next call blocks forever, and return an event that is set when it blocks.

    If `after` is true, the original method runs first.
    """
    original, reached = getattr(owner, name), asyncio.Event()

    async def block_forever(*args, **kwargs):
        if after:
            await original(*args, **kwargs)
        monkeypatch.setattr(owner, name, original)
        reached.set()
        await asyncio.Future()

    monkeypatch.setattr(owner, name, block_forever)
    return reached


def intercept_transaction(monkeypatch, store, function):
    """Route each `store.write(function, ...)` through a new object, and return that object.

    A test can then patch the object's method named `function.__name__`.
    """
    write, name = store.write, function.__name__
    interceptor = SimpleNamespace(**{name: partial(write, function)})

    async def dispatch_write(called, *args, **kwargs):
        run_transaction = getattr(interceptor, name) if called is function else partial(write, called)
        return await run_transaction(*args, **kwargs)

    monkeypatch.setattr(store, "write", dispatch_write)
    return interceptor
