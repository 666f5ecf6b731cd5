"""3GPP's large-scale calibration (TR 38.901, clause 7.8.1, at 6 GHz), on the channels that runs use.

`python -m benchmarks.radio_calibration docs/model/radio-calibration.png` also draws it.
"""

import sys
from collections.abc import Iterator
from math import log10

import numpy as np

import simulator
from benchmarks.harness import Figure
from simulator.network.layout import lay_out
from simulator.radio.antenna import ANTENNA_DBI
from simulator.radio.mobility import Area
from simulator.radio.model import ChannelModel
from simulator.radio.modelled import ModelledChannel
from simulator.radio.penetration import Surroundings, draw_surroundings
from simulator.request import Floats

PERCENTILES = (5, 50, 95)
# The mean, least and greatest of the 21 companies in 3GPP R1-165974, in dB, at those percentiles.
COMPANIES = {
    "uma": {
        "coupling loss": ((86.0, 83.4, 87.3), (120.3, 118.1, 123.1), (150.4, 147.5, 153.9)),
        "SINR": ((-9.5, -13.0, -6.8), (5.8, 5.4, 6.3), (24.7, 24.1, 25.1)),
        "SIR": ((-1.0, -1.4, -0.6), (8.5, 7.8, 8.9), (25.6, 24.8, 25.9)),
    },
    "umi": {
        "coupling loss": ((74.8, 73.5, 77.2), (112.2, 110.5, 114.9), (142.3, 140.1, 146.0)),
        "SINR": ((-7.0, -10.4, -5.6), (5.5, 4.5, 6.1), (23.9, 22.8, 24.7)),
        "SIR": ((-1.7, -2.0, -1.5), (7.3, 6.5, 7.8), (24.9, 23.9, 25.6)),
    },
}
_SET_UPS = {"uma": (500, 35, 49), "umi": (200, 10, 44)}  # between sites, nearest user, and dBm in 20 MHz
_CARRIER_HZ = 6e9


def drop(environment: str, users: int) -> dict[str, Floats]:
    """Users stand in the middle site's hexagon, where the two rings round it do the work of wrapping round."""
    apart_m, nearest_m, power_dbm = _SET_UPS[environment]
    downlink = {"bandwidth_hz": 20e6, "power_dbm_per_hz": power_dbm - 10 * log10(20e6), "background_load": 1 - 1e-6}
    radio = {"environment": environment, "carrier_hz": _CARRIER_HZ, "sectors": 3, "antenna_elements": 10}
    radio |= {"interference": "load", "handover_margin_db": 0, "handover_wait_s": 0, "downlink": downlink}
    network = {"topology": "hexagonal", "site_distance_m": apart_m}
    scenario = simulator.load(simulator.Scenario(), {"radio": radio, "network": network})
    area, rng = Area(np.arange(19), lay_out(scenario.network).cell_points_m), np.random.default_rng(0)
    model, levels_db = ChannelModel(scenario.radio, 0, 19), []
    while len(levels_db) < users:
        point = complex(*rng.uniform(-0.6 * apart_m, 0.6 * apart_m, 2))
        if abs(point) >= nearest_m and np.abs(area.sites - point).argmin() == 0:
            user = ModelledChannel(model, rng, area, lambda gone_m, at=point: gone_m + at, 0, (), _around(rng, model))  # type: ignore[misc]
            levels_db.append((user.reading(0).downlink_snr_db, user.sinr_db("downlink", 0)))
    snr_db, sinr_db = np.array(levels_db).T
    sir_db = -10 * np.log10(10 ** (sinr_db / -10) - 10 ** (snr_db / -10))
    return {"coupling loss": model.budget_db["downlink"] - ANTENNA_DBI - snr_db, "SINR": sinr_db, "SIR": sir_db}


def _around(rng: np.random.Generator, model: ChannelModel) -> Surroundings:
    """80% are indoors, half behind each kind of wall, on any floor of a building that has 4 to 8."""
    if (kind := rng.random()) >= 0.8:
        return Surroundings()
    floor = int(rng.integers(rng.integers(4, 9)))
    environment = model.terrain.environment
    return draw_surroundings(rng, "indoor-low" if kind < 0.4 else "indoor-high", floor, environment, _CARRIER_HZ)


def errors_db(environment: str, found: dict[str, Floats]) -> dict[str, Floats]:
    """At each of the percentiles, against the companies' mean."""
    rows = COMPANIES[environment].items()
    return {name: np.percentile(found[name], PERCENTILES) - np.array(figures)[:, 0] for name, figures in rows}


def measure() -> Iterator[Figure]:
    for environment in COMPANIES:
        for name, errors in errors_db(environment, drop(environment, 20_000)).items():
            yield Figure(f"{environment} {name}, the worst of three percentiles", abs(errors).max(), "dB off", 2)


def draw(path: str) -> None:
    from matplotlib.figure import Figure as Picture

    picture = Picture((9, 5.4), layout="constrained")
    for row, (environment, measures) in zip(picture.subplots(2, 3, sharey=True), COMPANIES.items(), strict=True):
        found = drop(environment, 20_000)
        print(environment, {name: np.percentile(each, PERCENTILES).round(1).tolist() for name, each in found.items()})
        for axes, (name, figures) in zip(row, measures.items(), strict=True):
            shares, (mean, least, most) = np.linspace(1, 99, 197), np.array(figures).T
            axes.plot(np.percentile(found[name], shares), shares, color="#0072B2", label="balance-sim")
            label = "3GPP's 21 companies: mean and range"
            axes.errorbar(mean, PERCENTILES, None, (mean - least, most - mean), "k.", capsize=4, label=label)
            axes.set_xlabel(f"UM{environment[2]} {name} (dB)")
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("Users below (%)")
    picture.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    picture.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(sys.argv[1])
