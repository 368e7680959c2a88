"""Hierarchical k-means over unit-length rows."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vidlang.features.rows import normalize

ROWS_PER_LEAF = 4


@dataclass(frozen=True)
class Tree:
    """`centroids[level]` is [branches ** (level + 1), width]; node n's children are n * branches + 0, 1, ….

    A node with too few distinct rows has fewer children. The others are NaN, and no row is assigned to them.
    """

    branches: int
    centroids: tuple[np.ndarray, ...]

    def assign(self, vectors: np.ndarray) -> np.ndarray:
        """Each row's token: the leaf reached by taking the nearest child at every level."""
        points = normalize(vectors)
        nodes = np.zeros(len(points), np.int32)
        for level in self.centroids:
            nodes = _descend(points, nodes, level, self.branches)
        return nodes


def shape_for(rows: int, branches: int, levels: int) -> tuple[int, int]:
    """The branches and levels that so many rows can fill, with a few for each leaf."""
    while levels > 1 and branches**levels * ROWS_PER_LEAF > rows:
        levels -= 1
    return max(1, min(branches, rows // ROWS_PER_LEAF)), levels


def fit(vectors: np.ndarray, branches: int, levels: int, seed: int, advance: Callable[[int], object]) -> Tree:
    """`advance` hears of the rows clustered; each level clusters all of them once."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = normalize(vectors)
    nodes = np.zeros(len(points), np.int32)
    centroids = []
    for level in range(1, levels + 1):
        children = np.full((branches**level, points.shape[1]), np.nan, np.float32)
        for node, members in _groups(nodes):
            if len(members) <= branches:
                found = np.unique(points[members], axis=0)
            else:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated rows
                    kmeans = KMeans(branches, n_init=1, random_state=seed, copy_x=False).fit(points[members])
                found = kmeans.cluster_centers_[np.unique(kmeans.labels_)]
            children[node * branches :][: len(found)] = found
            advance(len(members))
        nodes = _descend(points, nodes, children, branches)
        # Rounding may leave a centroid without rows, and so without children for a later row to descend to.
        children[np.bincount(nodes, minlength=len(children)) == 0] = np.nan
        centroids.append(children)
    return Tree(branches, tuple(centroids))


def _descend(points: np.ndarray, nodes: np.ndarray, level: np.ndarray, branches: int) -> np.ndarray:
    below = np.empty_like(nodes)
    for node, members in _groups(nodes):
        children = level[node * branches :][:branches]
        distances = (children**2).sum(1) - 2 * points[members] @ children.T  # less |point|², which all share
        below[members] = node * branches + np.nanargmin(distances, axis=1)
    return below


def _groups(nodes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(nodes, kind="stable")
    values, starts = np.unique(nodes[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=True)
