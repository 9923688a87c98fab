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

from routelab.core.errors import ReportError, RoutelabError, TooLittleDataError

_MOST_KERNELS = 2


@dataclass(frozen=True)
class Job:
    notebook: str
    output: str
    parameters: dict[str, Any]
    cell_timeout: int


def execute(jobs: Sequence[Job], environment: Mapping[str, str], shows_errors: bool) -> None:
    """Raises ReportError for the first notebook that does not run to its end."""
    if not jobs:
        return
    kernel = {
        "JUPYTER_PREFER_ENV_PATH": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps({"jobs": [asdict(job) for job in jobs], "shows_errors": shows_errors}),
        env={**os.environ, **kernel, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        last_line = (done.stdout.strip() or done.stderr.strip() or "it was killed").splitlines()[-1]
        raise ReportError(f"The report was not written: {last_line}")


def _run(job: Job, shows_errors: bool) -> str | None:
    import papermill
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    name = Path(job.notebook).name
    try:
        papermill.execute_notebook(
            job.notebook,
            job.output,
            job.parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            execution_timeout=job.cell_timeout,
            start_timeout=300,
        )
    except CellTimeoutError:
        return f"a cell of {name} ran past its limit of {job.cell_timeout:,} seconds."
    except DeadKernelError:
        return f"the kernel of {name} died. Did it run out of memory?"
    except papermill.PapermillExecutionError as error:
        if error.ename == TooLittleDataError.__name__:
            return None
        ours = error.ename in {it.__name__ for it in RoutelabError.__subclasses__()}
        # Any other error may quote a prompt, and this message goes to logs and webhooks.
        said = (
            f": {' '.join(error.evalue.split())}"
            if ours or shows_errors
            else ". Run it in Jupyter to see why."
        )
        return f"cell {error.exec_count} of {name} raised {error.ename}{said}"
    except OSError as error:
        return f"{name} could not be saved: {error.strerror}."
    return None


def _main() -> None:
    logging.disable()
    order = json.load(sys.stdin)
    with ThreadPoolExecutor(_MOST_KERNELS) as pool:
        for problem in pool.map(lambda job: _run(Job(**job), order["shows_errors"]), order["jobs"]):
            if problem:
                print(problem, flush=True)
                pool.shutdown(cancel_futures=True)
                sys.exit(1)


if __name__ == "__main__":
    _main()
