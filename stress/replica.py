"""One server process, which can be killed, suspended and restarted on the same port."""

import multiprocessing
import os
import re
import signal
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from lab.ports import ReservedPort
from stress import server_process

multiprocessing.set_forkserver_preload(["stress.preload"])


class Replica:
    def __init__(self, config: server_process.LaunchConfig) -> None:
        self._reservation = ReservedPort()
        self.port = self._reservation.number
        self.url = f"http://127.0.0.1:{self.port}"
        self._config = replace(config, env=config.env | {"TRIAGED_SERVER__PORT": str(self.port)})
        self._process: BaseProcess | None = None
        self.is_suspended = self._terminated = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def has_exited_unexpectedly(self) -> bool:
        if self._process is None or self._process.is_alive():
            return False
        return not self._terminated or self._process.exitcode != 0

    def start(self) -> None:
        self.kill()
        # A forked process shares the fork server's memory, so a process whose memory is measured is spawned.
        context = multiprocessing.get_context("forkserver" if self._config.is_instrumented else "spawn")
        self._process = context.Process(target=server_process.run_server, args=(self._config,), daemon=True)
        self._process.start()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process.close()
        self._process, self.is_suspended = None, False

    def terminate(self) -> None:
        assert self._process
        self._process.terminate()
        self._terminated = True

    def suspend_process(self) -> None:
        assert self.pid
        os.kill(self.pid, signal.SIGSTOP)
        self.is_suspended = True

    def resume_process(self) -> None:
        if self.pid and self.is_suspended:
            os.kill(self.pid, signal.SIGCONT)
        self.is_suspended = False

    def close(self) -> None:
        self.kill()
        self._reservation.close()

    def has_local_port(self, port: int) -> bool:
        if not self._process or not self._process.is_alive():
            return False
        return any(connection.laddr.port == port for connection in psutil.Process(self.pid).net_connections("tcp4"))

    def read_peak_memory_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024
