"""A request as a static server holds it."""

from dataclasses import dataclass
from math import inf

import simpy

from simulator.clock import NEVER, SECOND
from simulator.policies.api.problem import User
from simulator.serving.base import Held


@dataclass(slots=True, eq=False)
class QueuedRequest(Held):
    upload: simpy.Event | None = None  # from when it is first admitted
    download_s: float = 0.0  # as the policy last saw it
    downlink_airtime_s: float = 0.0  # likewise
    draftable: bool = True  # by its predicted length
    overlong: bool = False  # even alone it would take more than `max_batch_s`

    @property
    def uploaded(self) -> bool:
        return self.upload is not None and self.upload.processed

    @property
    def tokens_to_go(self) -> int:
        return self.expected_tokens() - self.committed_tokens

    def expected_after(self, made: int) -> int:
        """The tokens still to go, now that its batch has made that many more."""
        generated, forecast = self.committed_tokens + made, self.request.forecast
        return max((forecast.given(generated)[0] if forecast else self.predicted_tokens) - generated, 1)

    def left_s(self, now: int) -> float:
        deadline = self.expected_deadline()
        return inf if deadline == NEVER else (deadline - now) / SECOND

    def user(self, now: int, margin: float, delay_s: float) -> User:
        """What the policy sees of it."""
        upload_s, self.download_s = self.client.estimate(self.expected_tokens())
        sending_s = upload_s - self.client.upload_delay_s()
        cell, uplink_s, self.downlink_airtime_s = self.client.airtime(self.expected_tokens())
        _, upload_bytes, bits_per_s = self.client.uplink()
        facts, forecast = self.client.sender(), self.request.forecast
        if forecast:
            facts["predicted_std"] = forecast.given(self.committed_tokens)[1]
        return User(
            input_tokens=self.prompt_tokens,
            output_tokens=self.tokens_to_go,
            acceptance=self.request.predicted_acceptance,
            deadline_s=self.left_s(now) * (1 - margin),
            upload_s=delay_s + (0.0 if self.uploaded else upload_s),
            download_s=self.download_s,
            draftable=self.draftable,
            cell=cell,
            uplink_airtime_s=0.0 if self.uploaded else uplink_s,
            downlink_airtime_s=self.downlink_airtime_s,
            upload_bytes=upload_bytes,
            uplink_bits_per_s=bits_per_s,
            deadline_per_token_s=self.request.deadline_per_token / SECOND,
            likely_tokens=tuple(forecast.lengths) if forecast and not self.committed_tokens else (),
            sending_s=0.0 if self.uploaded else sending_s,
            waited_s=(now - self.request.arrival) / SECOND,
            **facts,
        )
