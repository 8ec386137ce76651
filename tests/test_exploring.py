"""Random actions that are held for several steps."""

import numpy as np
import pytest

from pixelplay import Decision, Explorer


def _play(longest_hold, epsilon, steps=4000, envs=50, hold_after=0, rewards=0):
    """Actions and repeats [T, B]. Greedy choices are 0, and each random one is a new number."""
    rng, decisions = np.random.default_rng(1), []
    explorer = Explorer(envs, longest_hold, rng, hold_after)

    def act(chances):
        actions = (rng.random(envs) < chances) * (len(decisions) + 1)
        return Decision(actions, np.zeros(envs), None, repeats=2 * actions)

    for _ in range(steps):
        decisions.append(explorer.act(act, epsilon))
        explorer.saw(np.zeros(envs) + rewards)
    return np.array([d.actions for d in decisions]), np.array([d.repeats for d in decisions])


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
    actions, _ = _play(100, epsilon=0.5, envs=3, hold_after=200, rewards=[1, -1, 0])
    held = (actions[1:] == actions[:-1]) & (actions[1:] > 0)
    assert not held[:200].any()
    assert held.any(0).tolist() == [False, False, True]
    assert (actions > 0).mean(0) == pytest.approx([0.5] * 3, abs=0.1)
