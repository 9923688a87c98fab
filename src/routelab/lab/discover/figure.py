"""The map of topics: a disc for each, as large as its traffic and near the topics most like it."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Circle, Patch, Wedge
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from routelab.core import wording as say
from routelab.lab.results import figures as draw
from routelab.learn.arrays import Floats

MOST_TOPICS = 30
_WIDTH, _HEIGHT = 1.45, 1.0
_FILLED = 0.3
"""The share of the map that the discs cover."""
_ROOM_FOR_NAME = 0.088
_RING = 0.01
_LINKED = 0.3
"""A line joins a topic to the one most like it, if their cosine is at least this."""
_STEPS = 400
_OLD, _NEW, _ESCAPED = (
    to_rgba(draw.colour(0), 0.25),
    to_rgba(draw.colour(1), 0.35),
    to_rgba(draw.GREY, 0.7),
)


def draw_map(ax: Axes, topics: pd.DataFrame, similarities: Floats) -> None:
    """`topics` is a discovery's frame, largest first, and `similarities` follows its order."""
    rows = np.sort(np.argsort(~topics["new"].to_numpy(), kind="stable")[:MOST_TOPICS])
    shown, alike = topics.iloc[rows], similarities[np.ix_(rows, rows)]
    shares = shown["requests"].to_numpy() / shown["requests"].sum()
    radii = np.sqrt(shares * _FILLED * _WIDTH * _HEIGHT / np.pi)
    places = lay_out(alike, np.maximum(radii + 0.012, _ROOM_FOR_NAME))
    np.fill_diagonal(alike, -1)
    links = [(at, row.argmax()) for at, row in enumerate(alike) if row.max() >= _LINKED]
    for start, end in links:  # From edge to edge, and over any disc that lies between.
        towards = (places[end] - places[start]) / np.linalg.norm(places[end] - places[start])
        edges = places[start] + radii[start] * towards, places[end] - radii[end] * towards
        ax.plot(*np.transpose(edges), color=draw.GREY, linewidth=1)
    for topic, (x, y), radius in zip(shown.to_dict("records"), places, radii, strict=True):
        ax.add_patch(Circle((x, y), radius, color=_NEW if topic["new"] else _OLD, linewidth=0))
        if topic["escaped"]:
            angle = 360 * topic["escaped"] / topic["requests"]
            ring = Wedge((x, y), radius + _RING, 90 - angle, 90, width=_RING)
            ax.add_patch(ring).set(facecolor=_ESCAPED, linewidth=0)
        name = textwrap.wrap(draw.brief(topic["name"].replace("_", " "), 26), 13)[:2]
        lines = [*map(draw.plain, name), f"#{topic['topic']} · {say.percent(topic['share'])}"]
        on_a_phone = str(topic["topic"])
        ax.text(x, y, "\n".join(lines), ha="center", va="center", fontsize=8, label=on_a_phone)
    ax.set_aspect("equal")
    ax.margins(0.04)
    ax.set_axis_off()
    kinds = {"New topic": (_NEW, "new"), "Share that escaped": (_ESCAPED, "escaped")}
    keys = [
        Patch(color=tint, label=text) for text, (tint, key) in kinds.items() if shown[key].any()
    ]
    ax.legend(
        handles=keys,
        frameon=False,
        fontsize=9,
        ncols=2,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
    )
    count = say.count(len(topics), "topic")
    count = count if len(shown) == len(topics) else f"{len(shown)} of {count}"
    title = f"{count} in {say.count(int(topics['requests'].sum()), 'request')}. Area shows requests"
    draw.label(ax, title + (", and lines join similar topics" if links else ""))


def lay_out(similarities: Floats, radii: Floats) -> Floats:
    """Place discs so that similar ones are close and none overlap.

    They start where classical scaling puts their distances along a spanning tree. Then the tree
    pulls them together while they push each other apart.
    """
    distances = np.sqrt(np.maximum(2 - 2 * similarities, 1e-6))
    np.fill_diagonal(distances, 0)
    tree = minimum_spanning_tree(distances)
    squared = shortest_path(tree, directed=False) ** 2
    centred = squared - squared.mean(axis=0) - squared.mean(axis=1)[:, None] + squared.mean()
    vectors = np.linalg.eigh(-centred)[1][:, ::-1]
    places = np.pad(vectors, ((0, 0), (0, 1)))[:, :2]
    places = places + np.random.default_rng(0).normal(0, 0.01, places.shape)
    links, apart = (tree + tree.T).toarray() > 0, radii[:, None] + radii
    for step in range(_STEPS):
        pull = max(1 - 1.25 * step / _STEPS, 0)
        offsets = places[:, None] - places
        lengths = np.linalg.norm(offsets, axis=2) + 1e-9
        overlap = apart - lengths
        force = np.where(overlap > 0, overlap / 2, 0.1 * pull * links * overlap)
        np.fill_diagonal(force, 0)
        places += (offsets * (force / lengths)[..., None]).sum(axis=1)
        places *= 1 - 0.01 * pull * np.array([1 / _WIDTH**3, 1])
    return np.asarray(places)
