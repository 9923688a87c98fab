"""Clusters of texts: spherical k-means on their vectors, and a test for clusters that are new."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import fisher_exact
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from routelab.learn.arrays import Floats, Ints
from routelab.learn.cache import embed_cached
from routelab.learn.encoder import Encoder
from routelab.learn.topic_words import word_vectors

_COUNTS = (*range(2, 13), 14, 16, 18, 21, 24)
_TEXTS_PER_CLUSTER = 4
_TEXTS_TO_CHOOSE_COUNT = 1500
_LEANING_TO_MORE, _TEXTS_FOR_FULL_LEANING = 0.4, 1000
"""The silhouette is multiplied by this power of the count, since merging is easier than splitting."""
_DIMENSIONS = 64
_STEPS = 10

_MOST_CANDIDATES, _TEXTS_PER_CANDIDATE = 30, 8
_SAME_SUBJECT = 0.6
"""Candidates for a new cluster are joined if their centres have this cosine."""
_LEAST_EXCESS, _SIGNIFICANCE, _FEWEST_SESSIONS = 5, 0.001, 3


def vectors_of(
    texts: Sequence[str], encoder: Encoder | None, say: Callable[[str], None]
) -> list[Floats]:
    """Return unit vectors for what the texts are about, then any for how they open."""
    if encoder is None:
        parts = [word_vectors(texts)]
    else:
        parts = np.hsplit(embed_cached(encoder, texts, say), [encoder.topic_width])
    return [part for part in parts if part.shape[1]]


def centres_of(points: Floats, clusters: Ints, weights: Floats | None = None) -> Floats:
    """The unit mean of each cluster, numbered from 0. That of an empty one is zero."""
    members = np.zeros((clusters.max() + 1, len(points)), dtype=points.dtype)
    members[clusters, np.arange(len(points))] = 1 if weights is None else weights
    return np.asarray(normalize(members @ points))


def centre_of(points: Floats) -> Floats:
    centre: Floats = centres_of(points, np.zeros(len(points), dtype=np.int64))[0]
    return centre


def find_clusters(points: Floats, weights: Floats, count: int | None, seed: int) -> Ints:
    """Number the points' clusters from 0. The points must come in random order."""
    distinct = len(np.unique(points[:_TEXTS_TO_CHOOSE_COUNT].round(4), axis=0))
    if count == 1 or distinct < (2 if count else 2 * _TEXTS_PER_CLUSTER):
        return np.zeros(len(points), dtype=np.int64)
    reduced = points
    if min(points.shape) > _DIMENSIONS:
        reduced = normalize(PCA(_DIMENSIONS, random_state=seed).fit_transform(points))
    count = min(count or _best_count(reduced, weights, distinct, seed), distinct)
    clusters = _k_means(reduced, weights, count, 4, seed)
    for _ in range(_STEPS):
        moved = (points @ centres_of(points, clusters, weights).T).argmax(axis=1)
        if len(np.unique(moved)) < len(np.unique(clusters)):
            break
        clusters = moved
    return np.unique(clusters, return_inverse=True)[1]


def _k_means(points: Floats, weights: Floats, count: int, starts: int, seed: int) -> Ints:
    with threadpool_limits(1, "openmp"):  # Threads would add up in varying order.
        model = KMeans(count, n_init=starts, max_iter=50, random_state=seed)
        return np.asarray(model.fit_predict(points, sample_weight=weights), dtype=np.int64)


def _best_count(points: Floats, weights: Floats, distinct: int, seed: int) -> int:
    points, weights = points[:_TEXTS_TO_CHOOSE_COUNT], weights[:_TEXTS_TO_CHOOSE_COUNT]
    distances = pairwise_distances(points)
    leaning = _LEANING_TO_MORE * min(distinct / _TEXTS_FOR_FULL_LEANING, 1)

    def score(count: int) -> float:
        clusters = _k_means(points, weights, count, 3, seed)
        silhouette = silhouette_score(distances, clusters, metric="precomputed")
        return float(silhouette * count**leaning)

    return max((count for count in _COUNTS if count * _TEXTS_PER_CLUSTER <= distinct), key=score)


def nearest_cluster(known: Floats, clusters: Ints, points: Floats) -> Ints:
    """Give each point the cluster of known points whose centre is nearest. Any numbers will do."""
    numbers, places = np.unique(clusters, return_inverse=True)
    return np.asarray(numbers[(points @ centres_of(known, places).T).argmax(axis=1)])


def find_new_clusters(
    known: Floats, clusters: Ints, later: Floats, sessions: Ints, seed: int
) -> Ints:
    """Number from 0 the clusters of later points that the known ones lack. Other points get -1.

    Half of the later sessions propose centres. One is accepted if it draws far more of the other
    half away from the known centres than it does of the known points of the same clusters. So a
    cluster that has merely grown gives no new one.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    similarities = later @ centres_of(known, clusters).T
    parent, later_fit = similarities.argmax(axis=1), similarities.max(axis=1)
    known_fit = _fit_when_left_out(known, clusters)
    proposes = np.unique(sessions, return_inverse=True)[1] % 2 == 0
    fits_badly = proposes & (later_fit < np.median(known_fit))
    nothing = np.full(len(later), -1)
    if fits_badly.sum() < 2:
        return nothing
    centres = _propose(later[fits_badly], seed)
    drawn, known_drawn = _drawn(later, later_fit, centres), _drawn(known, known_fit, centres)
    sizes = np.bincount(clusters)

    def is_new(candidate: int) -> bool:
        tested = (drawn == candidate) & ~proposes
        found, before = len(np.unique(sessions[tested])), int((known_drawn == candidate).sum())
        if found < _FEWEST_SESSIONS:
            return False
        # For each known cluster: how many later points stay there, for each known one.
        exposure = (np.bincount(parent[~proposes & ~tested], minlength=len(sizes)) + 0.5) / sizes
        expected = exposure[clusters[known_drawn == candidate]].sum()
        nearby = max(int(sizes[np.unique(parent[tested])].sum()), before)
        staying = round(exposure[parent[tested]].mean() * nearby)
        table = [[found, staying], [before, nearby - before]]
        p_value = fisher_exact(table, alternative="greater").pvalue
        return bool(tested.sum() >= _LEAST_EXCESS * expected and p_value < _SIGNIFICANCE)

    if not (accepted := list(filter(is_new, range(len(centres))))):
        return nothing
    # A new cluster is measured as the known ones are, so that it takes none of their points.
    members = np.isin(drawn, accepted)
    places = np.unique(drawn[members], return_inverse=True)[1]
    return _drawn(later, later_fit, centres_of(later[members], places))


def _fit_when_left_out(points: Floats, clusters: Ints) -> Floats:
    """Each point's cosine with the nearest centre, as if it had not been known."""
    sums = np.array([points[clusters == at].sum(axis=0) for at in range(clusters.max() + 1)])
    similarities = points @ normalize(sums).T
    own = (points * normalize(sums[clusters] - points)).sum(axis=1)
    similarities[np.arange(len(points)), clusters] = own
    return np.asarray(similarities.max(axis=1))


def _drawn(points: Floats, fit: Floats, centres: Floats) -> Ints:
    """The nearest of the centres, or -1 for a point that fits better where it is."""
    similarities = points @ centres.T
    return np.where(similarities.max(axis=1) > fit, similarities.argmax(axis=1), -1)


def _propose(points: Floats, seed: int) -> Floats:
    count = int(np.clip(len(points) // _TEXTS_PER_CANDIDATE, 1, _MOST_CANDIDATES))
    clusters = find_clusters(points, np.ones(len(points)), count, seed)
    if clusters.any():
        joining = AgglomerativeClustering(
            None, metric="euclidean", linkage="average", distance_threshold=_distance(_SAME_SUBJECT)
        )
        clusters = joining.fit_predict(centres_of(points, clusters))[clusters]
    return centres_of(points, clusters)


def _distance(cosine: float) -> float:
    return float(np.sqrt(2 - 2 * cosine))
