"""Runs notebooks with papermill, in a process of its own that gives kernels their environment."""

import json
import logging
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routelab.core.errors import ReportError, TooLittleDataError
from routelab.core.wording import count, shorten
from routelab.lab.reports.extension import ERROR_TYPE

if TYPE_CHECKING:
    from routelab.lab.reports.kernels import ForkedKernel

_MAX_KERNELS = 2
_MAX_CHARS_QUOTED = 1000
INJECTED = "injected-parameters"
"""The tag of the cell that papermill adds."""


@dataclass(frozen=True)
class NotebookRun:
    notebook: str
    output: str
    parameters: dict[str, Any]
    cell_timeout: int


@dataclass(frozen=True)
class Failure:
    output: str
    """Which run it was. The file holds the notebook as far as it got, if it could be saved."""
    problem: str
    """A sentence that holds no prompt."""
    withheld: str = ""
    """The error's own message, if `problem` leaves it out."""
    traceback: str = ""
    names_text: bool = False
    """Whether the cell has the word `text` in it, which is a column only where prompts are shown."""


def execute(
    jobs: Sequence[NotebookRun], environment: Mapping[str, str], folder: Path | None
) -> Failure | None:
    """Run the notebooks from `folder`, and stop at the first that does not finish."""
    if not jobs:
        return None
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([asdict(job) for job in jobs]),
        env={
            **os.environ,
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            **environment,
        },
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        check=False,
    )
    if done.returncode and not done.stdout:
        raise ReportError(
            "The report was not written: the process that runs the notebooks stopped with "
            f"code {done.returncode}."
        )
    return Failure(**json.loads(done.stdout)) if done.returncode else None


def _run(job: NotebookRun, kernel: "ForkedKernel") -> Failure | None:
    import papermill
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    name = Path(job.notebook).name
    started: list[Any] = []

    def place() -> str:
        """Number cells as Jupyter does after Run All, where no cell of parameters is added."""
        number = sum(INJECTED not in cell.metadata.get("tags", ()) for cell in started)
        return f"code cell {number} of {name}"

    run = partial(
        papermill.execute_notebook,
        # Papermill takes a path for a format string.
        *(path.replace("{", "{{").replace("}", "}}") for path in (job.notebook, job.output)),
        job.parameters,
        kernel_name="python3",
        language="python",
        progress_bar=False,
    )
    try:
        run(
            request_save_on_cell_execute=False,
            execution_timeout=job.cell_timeout,
            start_timeout=300,
            kernel_manager_class=kernel.manager_class(),
            on_cell_execute=lambda cell, **_: started.append(cell),
        )
    except (CellTimeoutError, DeadKernelError) as error:
        with suppress(OSError):
            run(prepare_only=True)
        if isinstance(error, DeadKernelError):
            return Failure(job.output, f"the kernel died in {place()}. Did it run out of memory?")
        limit = count(job.cell_timeout, "second")
        return Failure(job.output, f"{place()} ran past its limit of {limit}.")
    except papermill.PapermillExecutionError as error:
        if error.ename != TooLittleDataError.__name__:
            return _raised(job, place(), started[-1], error)
    except OSError as error:
        reason = error.strerror or type(error).__name__
        return Failure(job.output, f"{name} could not be run and saved: {reason}.")
    except Exception as error:
        problem = f"{name} could not be run ({type(error).__name__}). Does it open in Jupyter?"
        return Failure(job.output, problem, traceback=str(error))
    return None


def _raised(job: NotebookRun, place: str, cell: Any, error: Any) -> Failure:
    shown = (output.get("data", {}) for output in cell.outputs)
    known: dict[str, Any] = next((data[ERROR_TYPE] for data in shown if ERROR_TYPE in data), {})
    line = f" on line {known['line']}" if known.get("line") else ""
    message = shorten(known.get("message") or "", _MAX_CHARS_QUOTED)
    problem = f"{place} raised {error.ename}{line}{': ' if message else ''}{message}"
    return Failure(
        job.output,
        problem if problem.endswith((".", "?")) else f"{problem}.",
        "" if message else shorten(error.evalue, _MAX_CHARS_QUOTED),
        re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback)),
        bool(re.search(r"\btext\b", cell.source)),
    )


def _main() -> None:
    from routelab.lab.reports.kernels import fork_kernels

    jobs = [NotebookRun(**job) for job in json.load(sys.stdin)]
    # Kernels inherit standard output. What they write there may be a prompt, and a program that
    # one leaves running would hold the pipe open.
    answer = os.dup(sys.stdout.fileno())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    kernels = fork_kernels(len(jobs), answer)
    logging.disable()
    with ThreadPoolExecutor(_MAX_KERNELS) as pool, os.fdopen(answer, "w") as parent:
        for failure in filter(None, pool.map(_run, jobs, kernels)):
            json.dump(asdict(failure), parent)
            pool.shutdown(cancel_futures=True)
            sys.exit(1)


if __name__ == "__main__":
    _main()
