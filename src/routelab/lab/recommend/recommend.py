"""What should be shipped, and what does it save?"""

from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from routelab.core.errors import TooLittleDataError
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.lab.evidence.texts import Texts
from routelab.lab.recommend.advice import caveats, label_advice
from routelab.lab.recommend.job import FEWEST_LABELS, Job, RecommendOptions, load_job
from routelab.lab.recommend.offers import OfferTester, choose_offer
from routelab.lab.recommend.options import Kind
from routelab.lab.recommend.panel import gather_panel
from routelab.lab.recommend.result import Recommendation
from routelab.lab.recommend.search import PREFERRED
from routelab.lab.recommend.trying import search_axes
from routelab.lab.recommend.writing import ChainWriter
from routelab.lab.replay.change import Baseline
from routelab.lab.replay.paying import with_paid_calls
from routelab.lab.replay.replayer import Replayer
from routelab.lab.replay.reuse import unnamed_import_notes
from routelab.lab.running.trial import Allowance
from routelab.lab.training.train import train
from routelab.lab.training.trained import Trained

_MOST_TRAINING_REQUESTS = 20_000


def recommend(
    texts: Texts,
    source: ConfigSource,
    settings: RecommendOptions,
    allowance: Allowance | None,
    progress: Progress,
) -> Recommendation:
    job = load_job(texts, source, settings, progress)
    trained, notes = _train(job)

    def attempt() -> tuple[list[Replayer], Recommendation]:
        with texts.store.read() as connection:
            return _recommend(connection, job, trained)

    if allowance is None:
        result = attempt()[1]
    else:
        result, paid = with_paid_calls(texts.store, allowance, progress, attempt)
        notes.append(paid)
    return replace(result, caveats=list(dict.fromkeys([*result.caveats, *notes])))


def _train(job: Job) -> tuple[Trained | None, list[str]]:
    """Fit on every label. The search sets the threshold, so no label is held out to certify one."""
    settings = job.settings
    if not (settings.local_model and job.labelled_axes):
        return None, []
    try:
        trained = train(
            job.texts,
            job.progress,
            axes=job.labelled_axes,
            teachers=settings.teachers,
            window=settings.window,
            encoder=settings.encoder,
            max_rows=_MOST_TRAINING_REQUESTS,
            certify=False,
        )
    except TooLittleDataError:
        return None, ["No local model was tried: the labelled requests have no whole text."]
    return trained, []


def _recommend(
    connection: Connection, job: Job, trained: Trained | None
) -> tuple[list[Replayer], Recommendation]:
    config, settings, main = job.stack.config, job.settings, next(iter(job.evidence.values()))
    baseline = Baseline(
        connection, config, main, settings.window, job.progress, settings.requests_per_month
    )
    today = baseline.bill(baseline.replay(config))
    folder = config.path.parent / "models" / f"local-{trained.model.version if trained else ''}"
    sample = baseline.draw()
    panels = [
        gather_panel(baseline, job.evidence[axis], sample, job.folds) for axis in job.labelled_axes
    ]
    panels = [panel for panel in panels if len(np.unique(panel.design.groups)) >= FEWEST_LABELS]
    model = trained.model if trained else None
    replayer, searches = search_axes(connection, job, panels, model, folder)
    writer = ChainWriter(job.stack, model, folder)
    offers = OfferTester(baseline, searches, writer, sample, job.folds, settings.tolerance).offers()
    chosen = choose_offer(offers, PREFERRED.get(settings.prefer or ""))
    uses_model = any(offer.uses(Kind.NEW_MODEL) for offer in offers)
    result = Recommendation(
        config=config,
        offers=offers,
        chosen=chosen,
        bill=chosen.bill if chosen else today,
        advice=label_advice(job, searches, today.is_complete, had_offers=bool(offers)),
        axes=list(job.evidence),
        searched=list(searches),
        options=settings,
        unnamed_import=next(iter(unnamed_import_notes(connection)), None),
        trained=trained if uses_model else None,
        folder=folder,
        shows_text=job.texts.shown,
        caveats=[
            *(chosen.bill if chosen else today).notes,
            *caveats(
                job, replayer, searches, uses_model, chosen.change.changed if chosen else config
            ),
        ],
    )
    return [baseline.passes.each[0].replayer, replayer], result
