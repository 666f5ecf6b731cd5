"""A run's users. Each is made when it first asks for something, from the seed and its number alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from simulator.errors import InputError, suggest
from simulator.plugins import Plugin
from simulator.radio.channel import SLOT, SLOT_S, Channel, Obstacle
from simulator.radio.custom import CustomChannel, CustomModel
from simulator.radio.measured import MeasuredChannel, Recording, read_recording
from simulator.radio.mobility import Area, Follow, Roam, Walk, circle, commute, find_areas
from simulator.radio.model import ChannelModel
from simulator.radio.modelled import ModelledChannel
from simulator.radio.penetration import Surroundings, draw_surroundings
from simulator.request import Floats, Request
from simulator.scenario.events import Blockage
from simulator.scenario.network import Place
from simulator.scenario.quantity import Quantity, draw
from simulator.scenario.radio import DIRECTIONS, Direction
from simulator.scenario.schema import Scenario
from simulator.scenario.tracks import Track, Tracks
from simulator.scenario.workload import RequestClass, label_key, user_number
from simulator.streams import stream

_USERS_KEPT = 20_000  # one that is forgotten is made again, the same
_ROAD_M = 20.0  # how far from its route a user may be, unless its place says
_ORDINARY = -1
_OUT_OF_REACH_M = 10_000
_SAMPLED = 200  # tracks, to see whether they are anywhere near the cells


@dataclass(frozen=True)
class _Crowd:
    """The users of a class that has a place or a distance of its own. They are apart from the ordinary users."""

    speed_m_per_s: float
    radius_m: float
    distance_m: Quantity | None = None
    cell: int | None = None
    route: tuple[Area, list[complex]] | None = None


class Population:
    def __init__(
        self, scenario: Scenario, cell_names: Sequence[str], points_m: Floats, channel: Plugin | None = None
    ) -> None:
        """`points_m` has a row for each cell: where it is in space. `channel` is the user's own."""
        self._seed, self._radio = scenario.seed, scenario.radio
        self._cells = {name: index for index, name in enumerate(cell_names)}
        self._points_m = points_m
        self._alone = cache(lambda cell: Area(np.array([cell]), points_m))
        self._sheltered = self._find_sheltered(scenario)
        self.notes: list[str] = []
        self._crowds = self._gather(scenario)
        self._blockages = [
            (index, event.share, self._obstacle(event, f"events[{index}].cell"))
            for index, event in enumerate(scenario.events)
            if isinstance(event, Blockage)
        ]
        fading = scenario.radio.model == "fading"
        self._model = ChannelModel(scenario.radio, scenario.seed, len(cell_names)) if fading else None
        self.interference = self._model.interference if self._model and not channel else None
        self._recordings = self._read_recordings() if scenario.radio.model == "trace" else {}
        self._custom = CustomModel(channel, scenario.radio, scenario.seed) if channel else None
        if channel:
            self.notes.append(f"The radio's rates come from {channel.name}, which scenario.toml does not record.")
        self._note_unused()
        self._user = lru_cache(_USERS_KEPT)(self._make)
        self._tracks: dict[int, Track] = {}

    def follow(self, tracks: Tracks, cells_in_degrees: bool) -> None:
        """Those users go their own ways, and any cell may serve them. Call this before asking for a user."""
        if tracks.in_degrees != cells_in_degrees:
            theirs, ours = ("degrees", "metres") if tracks.in_degrees else ("metres", "degrees")
            raise InputError(
                f"radio.tracks: its places are in {theirs}, and the cells' are in {ours}. Give a network.topology "
                f"whose sites are in {theirs}, or name the other pair in radio.tracks.columns."
            )
        self._everywhere = Area(np.arange(len(self._cells)), self._points_m, cells_in_degrees)
        self._tracks = {user_number(name): track for name, track in tracks.by_user.items()}
        starts = self._everywhere.flatten(np.array([track.points_m[0] for track in self._tracks.values()][:_SAMPLED]))
        away_m = float(np.median(np.abs(starts[:, None] - self._everywhere.sites).min(axis=1)))
        if away_m > _OUT_OF_REACH_M and self._model:
            self.notes.append(
                f"Most tracks start over {away_m / 1000:,.0f} km from the nearest cell. "
                "Check that they have the same origin and axes as the cells."
            )

    def find(self, user: int, group: int) -> tuple[int, Channel | None]:
        """The home cell and the channel of the user behind a request of class number `group`."""
        crowd = group if group in self._crowds else _ORDINARY
        return self._user(user, crowd, group if group in self._sheltered else _ORDINARY)

    def prepare(self, requests: Sequence[Request]) -> None:
        """Works out where the users behind some coming requests will be, which is quicker for many at once."""
        found = [(self.find(each.user, each.group)[1], each.arrival // SLOT) for each in requests]
        ModelledChannel.prepare([(channel, slot) for channel, slot in found if isinstance(channel, ModelledChannel)])

    @cached_property
    def _areas(self) -> list[Area]:
        return find_areas(self._points_m, self._radio.radius_m)

    def _make(self, user: int, group: int, sheltered: int) -> tuple[int, Channel | None]:
        crowd, rng = self._crowds[group], stream(self._seed, "channel", user, group + 1)
        home = int(rng.random() * len(self._cells))
        if crowd.cell is not None:
            home = crowd.cell
        elif crowd.route:
            area, stops = crowd.route
            home = int(area.cells[np.abs(area.sites - stops[home * len(stops) // len(self._cells)]).argmin()])
        obstacles = [
            obstacle
            for index, share, obstacle in self._blockages
            if share == 1 or stream(self._seed, "blockage", index, user, group + 1).random() < share
        ]
        if self._recordings:
            return home, MeasuredChannel(self._radio, self._recordings, rng.random(), home, obstacles)
        if self._model is None:
            return home, None
        if group == _ORDINARY and user in self._tracks:
            follow = Follow(self._tracks[user], self._everywhere)
            area, walk, speed_m_per_s = self._everywhere, cast(Walk, follow), follow.top_m_per_s
        else:
            (area, walk), speed_m_per_s = self._way(crowd, home, rng), crowd.speed_m_per_s
        # The walk draws from `rng` again as it goes, but only after the channel has taken its own draws.
        own = () if self._custom else obstacles
        around = self._surroundings(user, sheltered, self._model)
        channel = ModelledChannel(self._model, rng, area, walk, speed_m_per_s, own, around)
        return home, CustomChannel(self._custom, user, group, channel, obstacles) if self._custom else channel

    def _surroundings(self, user: int, group: int, model: ChannelModel) -> Surroundings:
        """They have a stream of their own, so a user goes the same way indoors as out."""
        if group == _ORDINARY:
            return Surroundings()
        kind, rng = self._sheltered[group], stream(self._seed, "surroundings", user, group)
        floor = round(float(draw(kind.floor, rng, 1)[0]))
        return draw_surroundings(rng, kind.penetration, floor, model.terrain.environment, self._radio.carrier_hz)

    def _find_sheltered(self, scenario: Scenario) -> dict[int, RequestClass]:
        """The classes whose users are in cars or buildings, or above the street."""
        sheltered, name = {}, self._radio.environment
        for group, kind in enumerate(scenario.workload.classes):
            key = f"workload.classes[{group}]"
            if kind.penetration != "none" and name == "inh":
                raise InputError(
                    f'{key}.penetration: under radio.environment = "inh" the masts are indoors too. Remove it.'
                )
            if kind.floor != 0 and name not in ("umi", "uma"):
                raise InputError(f'{key}.floor: only "umi" and "uma" model upper floors, not "{name}". Remove it.')
            if kind.penetration != "none" or kind.floor != 0:
                sheltered[group] = kind
        return sheltered

    def _way(self, crowd: _Crowd, home: int, rng: np.random.Generator) -> tuple[Area, Walk]:
        if crowd.route:
            return crowd.route[0], commute(rng, crowd.route[1], crowd.radius_m)
        if crowd.distance_m is None and crowd.cell is None:
            return self._areas[home], Roam(rng, self._areas[home].sites, crowd.radius_m)
        alone = self._alone(home)
        if crowd.distance_m is None:
            return alone, Roam(rng, alone.sites, crowd.radius_m)
        return alone, circle(rng, 0, float(draw(crowd.distance_m, rng, 1)[0]))

    def _gather(self, scenario: Scenario) -> dict[int, _Crowd]:
        radio, classes = scenario.radio, scenario.workload.classes
        groups = {label_key(kind.name): group for group, kind in enumerate(classes)}
        crowds = {_ORDINARY: _Crowd(radio.speed_m_per_s, radio.radius_m)}
        for group, kind in enumerate(classes):
            if kind.distance_m is not None:
                crowds[group] = _Crowd(radio.speed_m_per_s, radio.radius_m, kind.distance_m)
        for index, place in enumerate(scenario.network.places):
            key, name = f"network.places[{index}]", place.request_class
            if (found := groups.get(label_key(name))) is None:
                hint = suggest(name, [kind.name for kind in classes])
                raise InputError(f"{key}.class: there is no class '{name}'. {hint}")
            crowds[found] = self._placed(place, classes[found].distance_m, key)
        return crowds

    def _placed(self, place: Place, distance_m: Quantity | None, key: str) -> _Crowd:
        speed_m_per_s = self._radio.speed_m_per_s if place.speed_m_per_s is None else place.speed_m_per_s
        if place.route is None:
            cell = None if place.cell is None else self._cell(place.cell, f"{key}.cell")
            return _Crowd(speed_m_per_s, place.radius_m or self._radio.radius_m, distance_m, cell)
        if distance_m is not None:
            raise InputError(f"{key}.route: class '{place.request_class}' also has a distance_m. Keep one of the two.")
        stops = [self._cell(name, f"{key}.route") for name in place.route]
        area = Area(np.unique(np.concatenate([self._areas[stop].cells for stop in stops])), self._points_m)
        return _Crowd(speed_m_per_s, place.radius_m or _ROAD_M, route=(area, [area.site(stop) for stop in stops]))

    def _cell(self, name: str, key: str) -> int:
        if name not in self._cells:
            raise InputError(f"{key}: there is no cell '{name}'. {suggest(name, self._cells)}")
        return self._cells[name]

    def _obstacle(self, event: Blockage, key: str) -> Obstacle:
        cell = None if event.cell is None else self._cell(event.cell, key)
        return Obstacle(round(event.start_s / SLOT_S), round(min(event.end_s, 1e15) / SLOT_S), event.loss_db, cell)

    def _read_recordings(self) -> dict[Direction, Recording]:
        links = {direction: link for direction in DIRECTIONS if (link := self._radio.link(direction)).trace is not None}
        read = {direction: read_recording(link, f"radio.{direction}") for direction, link in links.items()}
        self.notes += dict.fromkeys(note for recording in read.values() for note in recording.notes)
        if len(links) == 1:
            self.notes.append(f"Only radio.{next(iter(links))}.trace is set, so both directions replay it.")
        sources = {direction: direction if direction in links else next(iter(links)) for direction in DIRECTIONS}
        for direction, source in sources.items():
            self.notes += read[source].shortfall(Path(links[source].trace or "").name, self._radio, direction)
        return {direction: read[source] for direction, source in sources.items()}

    def _note_unused(self) -> None:
        radio = self._radio
        if radio.model != "trace" and (radio.uplink.trace or radio.downlink.trace):
            self.notes.append(f'The radio\'s traces are not used: radio.model is "{radio.model}", not "trace".')
        if radio.scheduler != "equal" and radio.access != "shared":
            self.notes.append('radio.scheduler has no effect: radio.access is not "shared".')
        if radio.interference == "load" and self._custom:
            self.notes.append("radio.interference has no effect on the rates of your own channel.")
        elif radio.interference == "load" and radio.model == "fading" and radio.access != "shared":
            self.notes.append('Only background_load interferes: requests load a cell under radio.access = "shared".')
        modelled = {
            "radio.sectors": radio.sectors > 1, "radio.antenna_elements": radio.antenna_elements > 1,
            "radio.interference": radio.interference == "load",
            "radio.uplink.p0_dbm": radio.uplink.p0_dbm is not None,
            "classes' penetration and floor": self._sheltered,
        }  # fmt: skip
        if radio.model == "trace" and (unused := [key for key, used in modelled.items() if used]):
            self.notes.append(
                f"A measured channel already includes what these model, so they are not used: {', '.join(unused)}."
            )
        if radio.tracks and radio.model != "fading":
            self.notes.append(f'radio.tracks has no effect: radio.model is "{radio.model}", not "fading".')
        if radio.model == "none" and self._blockages:
            self.notes.append('Blockages have no effect: radio.model is "none".')
        if radio.model != "fading" and any(crowd.distance_m is not None for crowd in self._crowds.values()):
            self.notes.append(f'Classes\' distance_m has no effect: radio.model is "{radio.model}", not "fading".')
