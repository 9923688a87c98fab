"""Making labels, and renaming them."""

from typing import TYPE_CHECKING

from routelab.core.locations import StrPath, user_path
from routelab.core.times import Moment
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.labelling.queue import LabelQueue


class LabellingMethods(Base):
    def label(
        self,
        size: int = 100,
        *,
        axis: str | None = None,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        source: str = "queue",
    ) -> "LabelQueue":
        """Label the requests that tell you most. A notebook shows the queue as a widget.

        Parameters
        ----------
        size : int
            How many requests to offer. You may stop sooner.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        classifiers : str or list of str, optional
            Favour requests on which these disagree. By default, all that judged the axis.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        source : str
            Who is labelling. It is stored with each label.

        Examples
        --------
        >>> queue = lab.label(20, axis="domain")
        """
        from routelab.lab.labelling.queue import open_queue
        from routelab.lab.labelling.rounds import RoundOptions

        span = window(since, until)
        options = RoundOptions(axis, size, as_list(classifiers), span, self._texts.shown)
        return open_queue(self.store, options, source)

    def export_queue(
        self,
        file: StrPath,
        size: int = 100,
        *,
        axis: str | None = None,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Write the requests to label as a spreadsheet, to be filled in from the top.

        Parameters
        ----------
        file : path
            A new .csv or .xlsx file.
        size, axis, classifiers, since, until
            As for `label`.

        Examples
        --------
        >>> sheet = lab.export_queue("queue.csv", 20, axis="domain")
        """
        from routelab.lab.labelling.rounds import RoundOptions
        from routelab.lab.labelling.sheet import export_sheet

        span = window(since, until)
        options = RoundOptions(axis, size, as_list(classifiers), span, self._texts.shown)
        return export_sheet(self.store, options, user_path(file))

    def import_queue(
        self,
        file: StrPath,
        *,
        source: str = "queue",
        new_labels: bool = False,
        encoding: str | None = None,
    ) -> Summary:
        """Store the labels of a filled-in sheet. A blank above the last label counts as a skip.

        Parameters
        ----------
        file : path
            A sheet from `export_queue`.
        source : str
            Who made the labels.
        new_labels : bool
            Accept labels that the axis does not have yet. Otherwise they are taken for typos.
        encoding : str, optional
            The file's encoding, if it is not UTF-8.

        Examples
        --------
        >>> pd.DataFrame({"text": ["Sort this list"]}).to_csv("new.csv", index=False)
        >>> lab.import_("new.csv")
        >>> sheet = lab.export_queue("blank.csv", 1, axis="domain")
        >>> lab.import_queue(sheet.file, source="me").blank
        1
        """
        from routelab.lab.labelling.sheet import import_sheet

        return import_sheet(self.store, user_path(file), source, new_labels, encoding)

    def rename_label(self, old: str, new: str, *, axis: str | None = None) -> Summary:
        """Rename a label, or merge it into another, in all labels and verdicts, past and future.

        Parameters
        ----------
        old, new : str
            The label's name now, and afterwards. If `new` is in use, the two are merged.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.

        Examples
        --------
        >>> lab.rename_label("code", "software", axis="domain").merged
        False
        """
        from routelab.lab.labelling.renaming import rename_label

        return rename_label(self.store, old, new, axis)
