import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = """
import asyncio, datetime, signal
from integrations.kubernetes.port_forward import ServiceAddress, forward_port

async def main():
    service, timeout = ServiceAddress("monitoring", "prometheus", 9090), datetime.timedelta(seconds=20)
    async with forward_port(service, None, timeout), forward_port(service, None, timeout):
        print("ready", flush=True)
        await asyncio.sleep(30)

signal.signal(signal.SIGHUP, signal.SIG_DFL)
asyncio.run(main())
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_stops_all_kubectl_processes(signal_number):
    os.mkfifo("alive")
    Path("kubectl").write_text("#!/bin/sh\nexec 3>alive\necho Forwarding from 127.0.0.1:1\nexec sleep 30\n")
    Path("kubectl").chmod(0o755)
    env = os.environ | {"PATH": f"{Path.cwd()}:{os.defpath}", "PYTHONPATH": str(Path(__file__).parents[2])}
    with (
        os.fdopen(os.open("alive", os.O_RDONLY | os.O_NONBLOCK)) as liveness_pipe,
        subprocess.Popen([sys.executable, "-c", COMMAND], env=env, stdout=subprocess.PIPE) as process,
    ):
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal_number)
        assert process.wait(10) == -signal_number
        assert select.select([liveness_pipe], [], [], 5)[0], "a kubectl still holds the pipe open"
