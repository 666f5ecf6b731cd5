"""A scenario's requests as a native trace, which replays to the same results."""

from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.errors import InputError
from simulator.scenario.schema import Scenario
from simulator.workload.prefixes import tuples
from simulator.workload.requests import workload_columns
from simulator.workload.sessions import Tasks, plan_tasks
from simulator.workload.turns import Columns
from simulator.workload.window import blank

if TYPE_CHECKING:
    import pandas as pd


def generate_trace(scenario: Scenario) -> "pd.DataFrame":
    """The requests that a run of `scenario` meets, in the columns of a native trace. Notes are in `attrs["notes"]`."""
    import pandas as pd

    demand = workload_columns(scenario, None, prefixes=True)
    if demand.scenario.workload.clients or demand.columns is None:
        raise InputError(
            "workload.clients: a closed loop has no arrival times until it runs. Run it with --out, and take its "
            "requests.csv as the trace."
        )
    given, notes = demand.columns, demand.notes
    tasks = plan_tasks(scenario, given, notes)
    requests, own = tasks.requests, len(given["arrival_s"])
    if later := len(requests) - own:  # turns that the classes drew
        given = {name: np.r_[values, blank(name, later)] for name, values in given.items()}
        given |= {"session": tasks.session, "think_s": tasks.think_s, "history_tokens": tasks.history_tokens}
        given |= {name: given[name][tasks.session] for name in given.keys() & {"surge", "model"}}
    given = given | _shared_prefixes(tasks, given)
    limited = np.isfinite(requests.deadline_s)
    user, user_names = requests.user_labels()
    columns: dict[str, Any] = {
        "arrival_s": requests.arrival_s,
        "input_tokens": requests.input_tokens,
        "output_tokens": requests.output_tokens,
        "deadline_s": np.where(limited, requests.deadline_s, np.nan),
        "deadline_per_token_s": np.where(limited, requests.deadline_per_token_s, np.nan),
        "acceptance": requests.acceptance,
        "attachment_bytes": requests.attachment_bytes,
        "class": pd.Categorical.from_codes(requests.group, pd.Index(requests.class_names)),
        "user": pd.Categorical.from_codes(user, pd.Index(user_names)) if user_names else user,
        **{name: given[name] for name in ("cached_tokens", "surge") if name in given},
        **{name: given[name] for name in ("session", "think_s", "history_tokens", "block_tokens") if name in given},
        **{f"measured_{name}": values for name, values in requests.measured.items()},
    }
    if "model" in given and requests.models is not None:
        columns["model"] = ["|".join(names) for names in requests.models]
    if "hash_ids" in given:
        columns["hash_ids"] = [str(list(ids)) for ids in given["hash_ids"]]
    frame = pd.DataFrame(columns)
    if later:
        frame = frame.iloc[np.argsort(tasks.session, kind="stable")].reset_index(drop=True)
    frame.attrs["notes"] = list(requests.notes)
    return frame


def _shared_prefixes(tasks: Tasks, given: Columns) -> Columns:
    """Each class's shared prefix as one block, for the prompts that have no `hash_ids` of their own."""
    if not tasks.shared_tokens.any():
        return {}
    count = len(tasks.session)
    own_ids, own_tokens = (given.get(name, blank(name, count)) for name in ("hash_ids", "block_tokens"))
    shares = (tasks.shared_tokens > 0) & ~own_ids.astype(bool)
    unused = 1 + max((max(ids) for ids in own_ids if ids), default=0)
    class_ids = tuples(((unused + group,) for group in tasks.requests.group.tolist()), count)
    return {
        "hash_ids": np.where(shares, class_ids, own_ids),
        "block_tokens": np.where(shares, tasks.shared_tokens, own_tokens),
    }
