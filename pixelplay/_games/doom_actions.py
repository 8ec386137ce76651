"""From a scenario's buttons to a list of discrete actions."""

import itertools
import math
from collections.abc import Sequence

_MOST_ACTIONS = 128
_DELTA = 5.0  # degrees or map units a frame, for the analogue buttons
_MODIFIERS = ("SPEED", "STRAFE")  # do nothing alone


def action_set(buttons: Sequence[str]) -> list[list[float]]:
    """Every combination of the buttons or, past 128 of them, a useful few. The first is no-op."""
    choices = [(0.0, _DELTA, -_DELTA) if b.endswith("_DELTA") else (0.0, 1.0) for b in buttons]
    if math.prod(map(len, choices)) <= _MOST_ACTIONS:
        return [list(action) for action in itertools.product(*choices)]

    singles = [
        {button: value}
        for button, values in zip(buttons, choices, strict=True)
        for value in values[1:]
        if button not in _MODIFIERS
    ]
    turns = [press for press in singles if next(iter(press)).startswith("TURN_")]
    moves = [press for press in singles if next(iter(press)).startswith("MOVE_")]
    presses = [{}, *singles]
    if "MOVE_FORWARD" in buttons:
        presses += [turn | {"MOVE_FORWARD": 1.0} for turn in turns]
    if "ATTACK" in buttons:
        presses += [press | {"ATTACK": 1.0} for press in turns + moves]
    running = {"SPEED": 1.0}
    return [[(press and press | running).get(b, 0.0) for b in buttons] for press in presses]
