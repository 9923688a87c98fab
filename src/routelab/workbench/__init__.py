"""The Python face of routelab. A method resolves its arguments and calls one job in `lab`.

The methods are kept in one module for each stage of the user's work. Each job is imported
inside its method, so that no command waits for the libraries of another.
"""

import os
from pathlib import Path
from typing import Self

from routelab.core.locations import (
    DEMO_STORE,
    REPORT_VARIABLE,
    STORE_VARIABLE,
    StrPath,
    paths_from,
    project_root,
)
from routelab.workbench.collecting import Collecting
from routelab.workbench.evaluating import Evaluating
from routelab.workbench.labelling import Labelling
from routelab.workbench.monitoring import Monitoring
from routelab.workbench.shipping import Shipping
from routelab.workbench.tuning import Tuning


class Workbench(Monitoring, Shipping, Tuning, Evaluating, Labelling, Collecting):
    """A store of requests, verdicts and labels, and the questions that you can ask of it.

    Parameters
    ----------
    store : path or str, optional
        A file or a database URL. By default `$ROUTELAB_STORE`, else `data/routelab.db`.
        If it does not exist, `import_` creates it.
    include_text : bool
        If false, no result holds a prompt.
    progress : bool
        Show the progress of long jobs.

    Examples
    --------
    >>> with routelab.Workbench("data/routelab.db") as lab:
    ...     axes = lab.axes()
    """

    @classmethod
    def in_notebook(cls, store: StrPath | None = None) -> Self:
        """Open the project's store, or the sample if there is none yet.

        The project is the folder that holds `notebooks`. Relative paths given to this workbench
        start there, and the working folder stays as it is. `import_` never adds to the sample: it
        creates your own store, and the workbench goes on with that.

        Parameters
        ----------
        store : path or str, optional
            A file or a database URL. By default `$ROUTELAB_STORE`, else `data/routelab.db`.

        Examples
        --------
        >>> routelab.Workbench.in_notebook("data/mine.db")
        """
        project = Path.cwd() if REPORT_VARIABLE in os.environ else project_root(Path.cwd())
        with paths_from(project):
            lab = cls(store)
            if not (store or os.environ.get(STORE_VARIABLE) or lab.store.exists()):
                own = lab.store
                print(
                    f"There is no {own.name} yet, so this notebook shows the sample in {DEMO_STORE}."
                )
                lab = cls.sample()
                lab._awaited_store = own
        lab._project = project
        return lab

    @classmethod
    def sample(cls, store: StrPath = DEMO_STORE) -> Self:
        """Open the sample: a staged fortnight of a gateway, model-labelled, with recorded verdicts.

        Parameters
        ----------
        store : path or str
            Where to keep it. A store that holds requests of your own is refused, and one that holds
            an earlier sample is kept under another name.

        Examples
        --------
        >>> routelab.Workbench.sample().axes()
        """
        from routelab.lab.reports.sample import load_sample

        load_sample(lab := cls(store))
        return lab
