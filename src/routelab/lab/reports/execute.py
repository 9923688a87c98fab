"""Runs notebooks with papermill, in a process of its own that gives kernels their environment."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from routelab.core.errors import ReportError, TooLittleDataError
from routelab.core.wording import count, shorten

_MAX_KERNELS = 2
_MAX_CHARS_QUOTED = 1000


@dataclass(frozen=True)
class NotebookRun:
    notebook: str
    output: str
    parameters: dict[str, Any]
    cell_timeout: int


def execute(
    jobs: Sequence[NotebookRun],
    environment: Mapping[str, str],
    shows_errors: bool,
    folder: Path | None,
) -> None:
    """Run the notebooks from `folder`. Raise ReportError for the first that does not finish."""
    if not jobs:
        return
    kernel = {
        "JUPYTER_PREFER_ENV_PATH": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([[asdict(job) for job in jobs], shows_errors]),
        env={**os.environ, **kernel, **environment},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        check=False,
    )
    if done.returncode:
        stopped = f"the process that runs the notebooks stopped with code {done.returncode}."
        problem = json.loads(done.stdout) if done.stdout else stopped
        raise ReportError(f"The report was not written: {problem}")


def _run(job: NotebookRun, shows_errors: bool) -> str | None:
    """Run one notebook, and return what went wrong, if anything."""
    import papermill
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    name = Path(job.notebook).name
    try:
        papermill.execute_notebook(
            # Papermill takes a path for a format string.
            *(path.replace("{", "{{").replace("}", "}}") for path in (job.notebook, job.output)),
            job.parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            execution_timeout=job.cell_timeout,
            start_timeout=300,
        )
    except CellTimeoutError:
        return f"a cell of {name} ran past its limit of {count(job.cell_timeout, 'second')}."
    except DeadKernelError:
        return f"the kernel of {name} died. Did it run out of memory?"
    except papermill.PapermillExecutionError as error:
        if error.ename == TooLittleDataError.__name__:
            return None
        # Only routelab's errors lack a call stack. The name is no guide: SQLAlchemy has a DataError.
        is_routelab_error = error.traceback == [f"{error.ename}: {error.evalue}"]
        # Any other error may quote a prompt, and this message goes to logs and webhooks.
        message = f": {shorten(error.evalue, _MAX_CHARS_QUOTED)}"
        ending = message if is_routelab_error or shows_errors else ". Run it in Jupyter to see why."
        return f"cell {error.exec_count} of {name} raised {error.ename}{ending}"
    except OSError as error:
        return f"{name} could not be run and saved: {error.strerror or type(error).__name__}."
    except Exception as error:
        return f"{name} could not be run ({type(error).__name__}). Does it open in Jupyter?"
    return None


def _main() -> None:
    logging.disable()
    jobs, shows_errors = json.load(sys.stdin)
    # Kernels inherit standard output. What they write there may be a prompt, and a program that
    # one leaves running would hold the pipe open.
    answer = os.dup(sys.stdout.fileno())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with ThreadPoolExecutor(_MAX_KERNELS) as pool:
        for problem in pool.map(lambda job: _run(NotebookRun(**job), shows_errors), jobs):
            if problem:
                os.write(answer, json.dumps(problem).encode())
                pool.shutdown(cancel_futures=True)
                sys.exit(1)


if __name__ == "__main__":
    _main()
