"""Random actions that are held for several steps."""

import numpy as np
import pytest
import torch
from helpers import CPU

from pixelplay import Choice
from pixelplay.scripts import exploration


def _play(longest_hold, epsilon, steps=2000, envs=200, hold_after=0, rewards=0):
    """Actions and repeats [T, B]. Greedy choices are 0, and each random one is a new number."""
    explorer, made = exploration.EzGreedy(envs, longest_hold, hold_after, CPU), []

    def choose(chances):
        actions = (torch.rand(envs) < chances) * (len(made) + 1)
        return Choice(actions, torch.zeros(envs), None, repeats=2 * actions)

    for _ in range(steps):
        made.append(explorer.choose(choose, epsilon).arrays())
        explorer.saw(torch.zeros(envs) + torch.tensor(rewards))
    return np.stack(made, axis=1)


def test_a_draw_follows_the_softmax():
    chances = torch.tensor([0.1, 0.0, 0.6, 0.3])
    drawn = exploration.draw(chances.log().expand(20_000, 4))
    assert (drawn.bincount() / 20_000).tolist() == pytest.approx(chances.tolist(), abs=0.01)


@pytest.mark.parametrize("longest_hold", [1, 100])
@pytest.mark.parametrize("epsilon", [0, 0.1, 0.5, 1])
def test_epsilon_is_the_share_of_random_steps(longest_hold, epsilon):
    actions, _ = _play(longest_hold, epsilon)
    assert (actions > 0).mean() == pytest.approx(epsilon, rel=0.1)


def test_an_action_and_its_repeat_last_for_a_length_with_an_inverse_square_chance():
    actions, repeats = _play(longest_hold=3, epsilon=0.5)
    assert (repeats == 2 * actions).all()
    lengths = np.concatenate([np.unique(env[env > 0], return_counts=True)[1] for env in actions.T])
    shares = np.bincount(lengths) / len(lengths)
    assert shares == pytest.approx([0, 36 / 49, 9 / 49, 4 / 49], abs=0.01)


def test_only_an_environment_that_has_long_gone_without_a_reward_holds():
    actions, _ = _play(100, epsilon=0.5, steps=4000, envs=3, hold_after=200, rewards=[1, -1, 0])
    held = (actions[1:] == actions[:-1]) & (actions[1:] > 0)
    assert not held[:200].any()
    assert held.any(0).tolist() == [False, False, True]
    assert (actions > 0).mean(0) == pytest.approx([0.5] * 3, abs=0.1)
