"""A scenario that a run or a study saved is stored data: it keeps the choices that it ran with."""

from typing import Any

from simulator.scenario.radio import NO_POWER_CAP_DBM

# Releases up to 53938f0 saved all of these, and no release. Nobody writes them all by hand.
_ALWAYS_SAVED = {
    "server": ("slowdown", "skip_passes", "max_candidates", "deadline_margin", "sharing"),
    "prediction": ("output_cv", "acceptance_cv"),
    "radio": ("csi_margin_db", "handover_margin_db", "max_transfers", "uplink", "downlink"),
    "network": ("link_delay_s", "link_capacity_bits_per_s"),
    "analysis": ("warmup_s", "episode_miss_share"),
}


def migrate(data: dict[str, Any], origin: Any) -> None:
    """States what those releases assumed for the keys that they did not save. `origin` is the file's own table."""
    saved = all(
        isinstance(data.get(table), dict) and data[table].keys() >= {*keys} for table, keys in _ALWAYS_SAVED.items()
    )
    if not saved or (isinstance(origin, dict) and "release" in origin):
        return
    data["server"] = {"engine": "bare", "prefix_cache": False} | data["server"]
    data["prediction"] = {"source": "truth"} | data["prediction"]
    radio = data["radio"] = {"interference": "constant"} | data["radio"]
    if isinstance(radio["uplink"], dict) and isinstance(radio["downlink"], dict):
        radio["uplink"].setdefault("max_power_dbm", NO_POWER_CAP_DBM)
        if "time_share" not in radio["uplink"] | radio["downlink"]:
            radio["uplink"]["time_share"] = radio["downlink"]["time_share"] = 1.0
