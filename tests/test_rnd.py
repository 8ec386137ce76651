"""RND's bonus and its two returns on worked examples, and its kinship with PPO."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import column, rows, same_tensors, saved_state, step_of, succeed, tiny, train, weights

from pixelplay import Choice, GameSpec, Inputs
from pixelplay.scripts import novelty, rollouts, train_rnd

SPEC = GameSpec((1,), 2, 0, 2)


def test_running_moments_are_those_of_everything_seen():
    values, moments = torch.randint(256, (50, 3), dtype=torch.uint8), novelty.RunningMoments((3,))
    for part in values.split([1, 30, 19]):
        moments.add(part)
    torch.testing.assert_close(moments.mean, values.float().mean(0))
    torch.testing.assert_close(moments.variance, values.float().var(0, correction=0))


def test_the_bonus_of_a_worked_example():
    """The target gives the normalised screen and the predictor 0, so an error is its square."""
    settings = train_rnd.Settings(env="CartPole-v1", num_envs=1, intrinsic_gamma=0.5)
    bonus = train_rnd.Bonus(SPEC, settings)
    bonus.target, bonus.predictor = torch.nn.Identity(), torch.nn.Dropout(1.0)
    bonus.screens.add(torch.tensor([[8.0], [12]]))
    stacks = torch.tensor([[99.0, 14], [10, 90]])
    assert bonus(stacks).tolist() == [4, 25]  # of the newest screen alone, clipped to 5
    # With these, the mean is 10 and the variance 8.
    bonuses = bonus.for_screens(torch.tensor([14.0, 10, 6]).view(3, 1, 1))
    assert bonuses[:, 0].tolist() == pytest.approx(np.array([2, 0, 2]) / np.std([2, 1, 2.5]))
    assert bonus.sums.item() == pytest.approx(2.5)


def test_the_bonus_falls_where_the_predictor_has_learned():
    torch.manual_seed(0)
    model, states = novelty.Novelty(GameSpec((8,), 1, 0, 2)), torch.eye(8)
    model.screens.add(states)
    optimizer = torch.optim.Adam(model.predictor.parameters(), 1e-3)
    for _ in range(100):
        optimizer.zero_grad()
        model(states[:4]).mean().backward()
        optimizer.step()
    assert 100 * model(states[:4]).max() < model(states[4:]).min()


def test_only_the_rewards_return_ends_with_an_episode():
    """Two steps, of which the first ends the game. After them V is 8, and the bonus's 40."""
    inputs, rollout = Inputs(torch.zeros(1, 2), torch.zeros(1, 0)), rollouts.Rollout(None)
    for reward, ends, value, intrinsic_value in ((1, True, 3.0, 10.0), (2, False, 5.0, 20.0)):
        details = {"log_prob": torch.zeros(1), "intrinsic_value": torch.tensor([intrinsic_value])}
        choice = Choice(torch.tensor([0]), torch.tensor([value]), details=details)
        rollout.add(inputs, choice, step_of([reward], [ends], [ends], inputs))
    network = SimpleNamespace(
        spec=SPEC,
        values=lambda *_: torch.tensor([8.0]),
        heads=lambda _: (None, None, torch.tensor([40.0])),
        features=lambda *_: None,
        restart=lambda *_: None,
    )
    settings = train_rnd.Settings(gamma=0.5, intrinsic_gamma=0.25, return_lambda=0.5)
    batch = train_rnd.with_advantages(rollout, network, torch.tensor([[4.0], [6]]), 0.5, settings)
    assert batch.returns[:, 0].tolist() == [1, 2 + 4]
    assert batch.intrinsic_returns[:, 0].tolist() == [4 + (20 + 16) / 2 / 4, 6 + 10]
    assert batch.advantages[:, 0].tolist() == [2 * -2 + 0.5 * -1.5, 2 * 1 + 0.5 * -4]


def test_the_loss_of_a_worked_example():
    """A ratio of 1.5 is clipped to 1.1, and each value head has its own error."""
    settings = train_rnd.Settings(env="CartPole-v1", preset=None, normalize_advantages=False)
    network = train_rnd.build_network(SPEC, settings).requires_grad_(False)
    for head, bias in (("policy", 0), ("value", 1), ("intrinsic_value", 2)):
        getattr(network, f"{head}_head").weight.zero_()
        getattr(network, f"{head}_head").bias.fill_(bias)
    one = torch.ones(1, 1)
    batch = train_rnd.Batch(
        torch.zeros(1, 1, 2), torch.zeros(1, 1, 0), one < 0, one.long(), (one / 3).log(), None,
        advantages=2 * one, returns=4 * one, intrinsic_returns=7 * one,
    )  # fmt: skip
    loss, _ = train_rnd.ppo_loss(network, batch, settings)
    assert loss.item() == pytest.approx(-2.2 + 9 / 2 + 25 / 2 - 0.001 * np.log(2))


@pytest.mark.parametrize(("spread", "normalized"), [(0.01, 0.1), (5, 0.5**0.5)])
def test_advantages_are_divided_by_at_least_the_floor(spread, normalized):
    """Two advantages lie `spread` from their mean, and their ratios are 1.05 and 1."""
    settings = train_rnd.Settings(env="CartPole-v1", preset=None, advantage_std_floor=0.1)
    network = train_rnd.build_network(SPEC, settings).requires_grad_(False)
    zeros, ratios = torch.zeros(2, 1), torch.tensor([[1.05], [1]])
    network.policy_head.weight.zero_()
    batch = train_rnd.Batch(
        torch.zeros(2, 1, 2), torch.zeros(2, 1, 0), zeros > 0, zeros.long(), (0.5 / ratios).log(),
        None, torch.tensor([[1 + spread], [1.0 - spread]]), returns=zeros, intrinsic_returns=zeros,
    )  # fmt: skip
    _, parts = train_rnd.ppo_loss(network, batch, settings)
    assert parts["policy_loss"].item() == pytest.approx(-0.05 * normalized / 2, rel=1e-3)


def test_with_no_intrinsic_weight_it_is_ppo(tmp_path):
    flags = "--preset fast --steps 300 --run-dir"
    succeed("train_ppo", tiny("train_ppo"), flags, "ppo")
    succeed("train_rnd", tiny("train_rnd"), "--intrinsic-weight 0", flags, "plain")
    succeed("train_rnd", tiny("train_rnd"), flags, "rnd")
    ppo, plain, rnd = (weights(tmp_path / name) for name in ("ppo", "plain", "rnd"))
    torch.testing.assert_close({name: plain[name] for name in ppo}, ppo)
    assert not torch.allclose(rnd["policy_head.weight"], ppo["policy_head.weight"])
    assert not rows(tmp_path / "plain", "progress")[-1]["predictor_loss"]


def test_a_resume_keeps_the_random_target_and_the_statistics(run):
    train("train_rnd", run, "--steps 200")
    before = saved_state(run)
    succeed("train_rnd", "--steps 400 --seed 2 --resume", run)
    before, after = (state["learner"]["bonus"] for state in (before, saved_state(run)))
    changed = {name.split(".")[0] for name in before if not same_tensors(before[name], after[name])}
    assert changed == {"predictor", "screens", "sum_moments", "sums"}
    assert after["screens.count"] == column(run, "progress", "step")[-1]


def test_a_run_that_is_extended_past_its_bonus_says_so(run, capsys):
    flags = "--env boxes --intrinsic-end-fraction 0 --lr-steps 64 --steps 64 --run-dir"
    succeed("train_rnd", tiny("train_rnd"), flags, run)
    assert "warning" not in capsys.readouterr().err
    succeed("train_rnd", "--steps 256 --resume", run)
    assert "the bonus has faded to 0" in capsys.readouterr().err
