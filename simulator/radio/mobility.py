"""Where users are. A point on the ground is a complex number, in metres east and north of its area's centre."""

from cmath import exp
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import asin, atan2, cos, hypot, pi, sin

import numpy as np
from numpy.typing import NDArray

from simulator.request import Floats, Ints
from simulator.scenario.tracks import Track

Points = NDArray[np.complex128]
Walk = Callable[[Floats], Points]  # from the metres gone, in rising order, to where the user is

_OUTSIDERS = 18  # the sites beyond an area that may interfere in it: two rings of a hexagonal grid
_ROAM_RADII = 40  # a roaming user turns back after this far, so that no time is dearer to look up than another


@dataclass(frozen=True, eq=False)
class Area:
    """Sites between which a user can be handed over. `points_m` has where every site of the network is in space."""

    cells: Ints
    points_m: Floats
    on_globe: bool = False  # which shows by itself, except on the equator

    @cached_property
    def sites(self) -> Points:
        return self.flatten(self.points_m[self.cells])

    @cached_property
    def singles(self) -> NDArray[np.complex64]:
        """`sites`, at the precision that gains are worked out in."""
        return self.sites.astype(np.complex64)

    @cached_property
    def audible(self) -> tuple[Ints, NDArray[np.complex64]]:
        """Its own sites, and then the others that are near enough to interfere."""
        others = np.setdiff1d(np.arange(len(self.points_m)), self.cells)
        places = self.flatten(self.points_m[others])
        if len(others) > _OUTSIDERS:
            near = (
                np.abs(places) <= np.partition(np.abs(places), _OUTSIDERS - 1)[_OUTSIDERS - 1] + abs(self.sites).max()
            )
            others, places = others[near], places[near]
        return np.r_[self.cells, others], np.r_[self.sites, places].astype(np.complex64)

    def site(self, cell: int) -> complex:
        return complex(self.sites[self.cells == cell][0])

    def flatten(self, points_m: Floats) -> Points:
        """Points on a plane, or on a globe, as seen from its centre: each at its bearing and its distance."""
        centre_m = self.points_m[self.cells].mean(axis=0)
        offsets = points_m - centre_m
        across = offsets[:, 0] + 1j * offsets[:, 1]
        if centre_m[2] or self.on_globe:
            longitude, latitude = atan2(centre_m[1], centre_m[0]), atan2(centre_m[2], hypot(*centre_m[:2]))
            turned = across * exp(-1j * longitude)
            across = turned.imag + 1j * (offsets[:, 2] * cos(latitude) - turned.real * sin(latitude))
        flat: Points = np.linalg.norm(offsets, axis=1) * np.exp(1j * np.angle(across))
        return flat


def find_areas(points_m: Floats, radius_m: float) -> list[Area]:
    """Each cell's area: the cells that it is joined to by coverage that overlaps."""
    areas: dict[int, Area] = {}
    free, (x, y, z) = np.ones(len(points_m), bool), points_m.T.copy()
    for first in range(len(points_m)):
        if free[first]:
            members, free[first] = [first], False
            for cell in members:
                squares = (x - x[cell]) ** 2 + (y - y[cell]) ** 2 + (z - z[cell]) ** 2
                near = np.flatnonzero(free & (squares < (2 * radius_m) ** 2))
                free[near] = False
                members += near.tolist()
            areas |= dict.fromkeys(members, Area(np.sort(members), points_m))
    return [areas[cell] for cell in range(len(points_m))]


def circle(rng: np.random.Generator, centre: complex, distance_m: float) -> Walk:
    """Round a cell, at a fixed distance."""
    start = 2 * pi * rng.random()
    return lambda gone_m: centre + distance_m * np.exp(1j * (start + gone_m / max(distance_m, 1e-3)))


def commute(rng: np.random.Generator, stops: Sequence[complex], radius_m: float) -> Walk:
    """To and fro along a route, from a random point on it, and to one side of it by up to `radius_m`."""
    corners = np.array(stops) + radius_m * rng.random() ** 0.5 * exp(2j * pi * rng.random())
    marks_m = np.r_[0, np.abs(np.diff(corners)).cumsum()]
    length_m = max(float(marks_m[-1]), 1e-3)
    start_m = 2 * length_m * rng.random()
    return lambda gone_m: np.interp(_fold(gone_m + start_m, length_m), marks_m, corners)


class Follow:
    """A user's own track. As a `Walk`, it is asked by the metres that the user would have gone at its top speed."""

    def __init__(self, track: Track, area: Area) -> None:
        self._times_s, self._gone_m, self._points = track.times_s, track.gone_m, area.flatten(track.points_m)
        speeds = np.diff(track.gone_m) / np.diff(track.times_s)
        self.top_m_per_s = float(speeds.max(initial=0))
        self.mean_m_per_s = float(np.average(speeds, weights=np.diff(track.times_s))) if len(speeds) else 0.0

    def __call__(self, at_top_m: Floats) -> Points:
        return np.interp(at_top_m / (self.top_m_per_s or 1), self._times_s, self._points)

    def gone_m(self, at_top_m: Floats) -> Floats:
        return np.interp(at_top_m / (self.top_m_per_s or 1), self._times_s, self._gone_m)


class Roam:
    """Straight on until coverage ends, and then back into it as light leaves a matt wall.

    That rule keeps users spread evenly over the discs round `sites` at all times, where random waypoints would
    gather them in the middle.
    """

    __slots__ = ("_corners", "_legs", "_length_m", "_marks_m")

    def __init__(self, rng: np.random.Generator, sites: Points, radius_m: float) -> None:
        self._length_m = _ROAM_RADII * radius_m
        self._corners, self._marks_m = [_covered_point(rng, sites, radius_m)], [0.0]
        self._legs = _bounce(rng, self._corners[0], sites, radius_m)

    def __call__(self, gone_m: Floats) -> Points:
        if (furthest_m := gone_m.item(-1)) > self._length_m or gone_m.item(0) < 0:
            gone_m = _fold(gone_m, self._length_m)
            furthest_m = float(gone_m.max())
        while self._marks_m[-1] < furthest_m:
            self._corners.append(next(self._legs))
            self._marks_m.append(self._marks_m[-1] + abs(self._corners[-1] - self._corners[-2]))
        return np.interp(gone_m, self._marks_m, self._corners)


def _fold(gone_m: Floats, length_m: float) -> Floats:
    return length_m - np.abs(gone_m % (2 * length_m) - length_m)


def _covered_point(rng: np.random.Generator, sites: Points, radius_m: float) -> complex:
    while True:
        site, reach, turn, keep = rng.random(4).tolist()
        point: complex = complex(sites[int(site * len(sites))]) + radius_m * reach**0.5 * exp(2j * pi * turn)
        # A point under several cells is drawn that many times too often.
        if keep * np.count_nonzero(np.abs(sites - point) <= radius_m) < 1:
            return point


def _bounce(rng: np.random.Generator, point: complex, sites: Points, radius_m: float) -> Iterator[complex]:
    heading = exp(2j * pi * rng.random())
    while True:
        ahead_m, wall = _way_out((sites - point) / heading, radius_m)
        point += ahead_m * heading
        yield point
        inwards = complex(sites[wall]) - point
        heading = inwards / abs(inwards) * exp(1j * asin(2 * rng.random() - 1))


def _way_out(sites: Points, radius_m: float) -> tuple[float, int]:
    """How far the real axis stays covered from 0 onwards, and by which disc last."""
    squares = radius_m**2 - sites.imag**2
    (crossed,) = (squares >= 0).nonzero()
    middle_m, half_m = sites.real[crossed], np.sqrt(squares[crossed])
    enters, leaves = middle_m - half_m, middle_m + half_m
    order = enters.argsort()
    reach_m = 0.0
    for enters_m, leaves_m in zip(enters[order].tolist(), leaves[order].tolist(), strict=True):
        if enters_m > reach_m + 1e-6:
            break
        if leaves_m > reach_m:
            reach_m = leaves_m
    wall = crossed[leaves == reach_m][0] if reach_m else np.abs(sites).argmin()
    return reach_m, int(wall)
