"""Kernels forked from one process, so that a report pays for its imports only once.

Each notebook still gets a process of its own, in which no other notebook has run.
"""

import gc
import json
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

_SHARED_IMPORTS = (
    "routelab.workbench",
    "routelab.lab.compare.comparison",
    "routelab.lab.results.layouts",
    "matplotlib.pyplot",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_svg",
    "scipy.stats",
    "sklearn.linear_model",
)


class ForkedKernel:
    """A process that waits to be started, with the part of `Popen` that Jupyter uses."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int, pipe: int) -> None:
        self.pid, self.pipe = pid, pipe
        self._exit_code: int | None = None

    def start(self, connection_file: str) -> None:
        os.write(self.pipe, json.dumps(connection_file).encode() + b"\n")

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _reap(self, options: int) -> int | None:
        if self._exit_code is None:
            pid, status = os.waitpid(self.pid, options)
            self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code

    def manager_class(self) -> type[AsyncKernelManager]:
        """Return a kernel manager that starts this process in place of a new one."""
        kernel = self

        class Provisioner(LocalProvisioner):
            async def launch_kernel(self, cmd: list[str], **_: Any) -> KernelConnectionInfo:
                kernel.start(self.parent.connection_file)  # type: ignore[union-attr]
                vars(self).update(process=kernel, pid=kernel.pid, pgid=kernel.pid)
                return self.connection_info

        class Manager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                super().__init__(**options)
                self.provisioner = Provisioner(parent=self, kernel_spec=self.kernel_spec)

        return Manager


def fork_kernels(count: int, private_descriptor: int) -> list[ForkedKernel]:
    """Call this before any thread or event loop starts, since a fork would inherit them broken."""
    for module in _SHARED_IMPORTS if count > 1 else ():
        import_module(module)
    gc.freeze()
    kernels: list[ForkedKernel] = []
    for _ in range(count):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            for descriptor in (private_descriptor, writing, *(other.pipe for other in kernels)):
                os.close(descriptor)
            _serve(reading)
            sys.exit()
        os.close(reading)
        kernels.append(ForkedKernel(pid, writing))
    return kernels


def _serve(pipe: int) -> None:
    """Wait for a connection file, and be its kernel. If the parent ends first, do nothing."""
    os.setsid()
    with os.fdopen(pipe) as orders:
        line = orders.readline()
    if not line:
        return
    with suppress(KeyError):  # Forks would otherwise all draw the same random numbers.
        sys.modules["numpy.random"].seed()
    IPKernelApp.launch_instance(
        [
            f"--f={json.loads(line)}",
            f"--IPKernelApp.parent_handle={os.getppid()}",
            "--HistoryManager.hist_file=:memory:",
            "--ext=routelab.lab.reports.extension",
        ]
    )
