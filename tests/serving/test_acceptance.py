"""Runs of accepted drafts, against a count of one draw at a time."""

from simulator.request import Request
from simulator.serving.acceptance import Acceptance
from simulator.streams import Draws

BY_POSITION = {1: [0.4, 0.7, 0.9]}


def counted(request):
    draws = Draws(7, "accepted").row(request.session, 0, request.output_tokens, request.turn, request.attempt)
    chances, runs = BY_POSITION.get(request.group, [request.acceptance]), []
    for left in range(request.output_tokens + 1):
        run = 0
        while run < min(left - 1, 255) and draws[run - left] < chances[min(run, len(chances) - 1)]:
            run += 1
        runs.append(run)
    return bytes(runs)


def test_runs_are_those_of_a_count_draw_by_draw():
    kinds = [(40, 0.6, 0), (1, 1, 0), (1, 1, 1), (2, 1, 0), (300, 1, 0), (90, 0, 1), (2100, 0.7, 0), (9, 0, 0)]
    requests = [
        Request(number, 0, 0, 0, 5, tokens, 0, 0, acceptance, 1, 0.5, 0, group, number // 2, 0, number % 2)
        for number, (tokens, acceptance, group) in enumerate(kinds)
    ]
    acceptance = Acceptance(7, BY_POSITION)
    assert list(map(acceptance.runs, requests)) == list(map(counted, requests))
