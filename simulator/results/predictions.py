"""What wrong predictions of length and acceptance cost a run's requests."""

from collections.abc import Sequence

import numpy as np

from simulator.hardware.speculation import tokens_a_round
from simulator.request import Floats, Ints, Requests
from simulator.results.alone import own_models, served_alone
from simulator.results.records import ServerLog

_HEDGE = 3  # the most standard deviations of error that a policy is taken to guard against


class PredictionErrors:
    """Its methods take the rows of some requests."""

    def __init__(self, requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog]) -> None:
        self._requests, self._records, self._servers = requests, records, servers
        self._wrong = requests.predicted_tokens != requests.output_tokens
        self._wrong |= requests.predicted_acceptance != requests.acceptance
        self._overrun = np.zeros(len(requests))
        self.hedge = 1.0  # how many times the true work a wary policy may allow for
        if not self._wrong.any():
            return
        depth = max(server.settings.draft_tokens if server.machine.draft else 0 for server in servers)
        foreseen = self._foreseen(np.arange(len(requests)), depth, 1.0)
        self.hedge = float(np.exp(_HEDGE * np.log(foreseen).std()))
        for number, server in enumerate(servers):
            if server.predicts:
                self._find_overruns(server, np.flatnonzero((records["server"] == number) & (records["batch"] >= 0)))

    def overrun(self, rows: Ints) -> Floats:
        """The part of its steps, or of its static batch's if that is more, that predictions did not foresee."""
        return self._overrun[rows]

    def misjudged_s(self, rows: Ints, alone_s: Floats) -> Floats:
        """How much less slack it seemed to have than it had."""
        if not self._wrong[rows].any():
            return np.zeros(len(rows))
        requests, prompt = self._requests, self._requests.input_tokens[rows]
        longest = max(server.machine.longest_tokens(False) for server in self._servers)
        tokens = np.maximum(requests.predicted_tokens[rows], self._records["generated_tokens"][rows])
        tokens = np.clip(tokens, 1, np.maximum(longest - prompt, 1))
        shape = prompt, requests.cached_tokens[rows], tokens, requests.predicted_acceptance[rows]
        seeming = served_alone(self._servers, *shape, own_models(self._servers, requests, self._records, rows))
        granted_s = requests.deadline_per_token_s[rows] * (tokens - requests.output_tokens[rows])
        return np.where(np.isfinite(seeming.total_s), np.maximum(seeming.total_s - alone_s - granted_s, 0), 0)

    def reprieve_s(self, rows: Ints) -> Floats:
        """How much later its deadline seemed than it was."""
        requests = self._requests
        surplus = np.maximum(requests.predicted_tokens[rows] - requests.output_tokens[rows], 0)
        reprieve_s: Floats = requests.deadline_per_token_s[rows] * surplus
        return reprieve_s

    def _foreseen(self, rows: Ints, depth: int, drafted: Floats | float) -> Floats:
        """Predicted steps over true ones."""
        requests = self._requests
        pace = tokens_a_round(requests.acceptance[rows] * drafted, depth)
        predicted_pace = tokens_a_round(requests.predicted_acceptance[rows] * drafted, depth)
        return requests.predicted_tokens[rows] / requests.output_tokens[rows] * pace / predicted_pace

    def _find_overruns(self, server: ServerLog, rows: Ints) -> None:
        requests, records, depth = self._requests, self._records, server.settings.draft_tokens
        foreseen = self._foreseen(rows, depth, records["drafted"][rows])
        if not server.streams:
            batch = records["batch"][rows].astype(int)
            pace = tokens_a_round(requests.acceptance[rows] * records["drafted"][rows], depth)
            planned, ran = np.zeros(count := batch.max(initial=0) + 1), np.full(count, 1e-9)
            np.maximum.at(planned, batch, foreseen * requests.output_tokens[rows] / pace)
            np.maximum.at(ran, batch, records["generated_tokens"][rows] / pace)
            foreseen = np.minimum(foreseen, (planned / ran)[batch])
        self._overrun[rows] = np.maximum(1 - foreseen, 0)
