"""The chapters of a night's page that come before its notebooks."""

from collections.abc import Iterator

from routelab.lab.nightly.watch import Watch, figures_html
from routelab.lab.reports import page
from routelab.lab.reports.cells import chart_html
from routelab.lab.reports.page import Chapter
from routelab.lab.reports.state import Outcome
from routelab.lab.results.result import Result, prose_html


def chapters(watch: Watch, outcome: Outcome) -> Iterator[Chapter]:
    for number, incident in enumerate(watch.incidents):
        answer = f'<div class="output answer">{page.paragraph(incident.conclusion())}</div>'
        body = f'{answer}{_figure(incident)}<div class="output">{incident._repr_html_()}</div>'
        yield Chapter(f"alarm{number}", f"Alarm: {prose_html(incident.title)}", body)
    if watch.items:
        body = f'<div class="output">{figures_html(watch)}</div>'
        yield Chapter("watched", "What was watched", body)
    if candidate := outcome.get("candidate"):
        answer = candidate["conclusion"]
        yield Chapter("candidate", "Is there a better local model?", page.paragraph(answer), answer)


def _figure(result: Result) -> str:
    from routelab.lab.results.figures import why_empty
    from routelab.lab.results.layouts import draw_for_page, figure_of

    figure = figure_of(result)
    return "" if why_empty(figure) else chart_html(**draw_for_page(figure)[1])
