"""R2D2's loss on worked examples, its memory, and what its network is given."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, ROOT, column, succeed, tiny, toy

import pixelplay
from pixelplay import Inputs, TensorGames
from pixelplay._run import held_out
from pixelplay.scripts import envs, losses, replay, train_r2d2

GAMES = ROOT / "tests/awkward_games.py"


def h(x):
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 0.001 * x


def test_rescaling_is_the_papers_and_is_undone_at_any_size():
    values = torch.tensor([-1e6, -8, -1e-6, 0, 1e-6, 3, 1e6])
    rescaled = losses.rescale_values(values)
    assert rescaled[[1, 5]].tolist() == pytest.approx([-2.008, 1.003])
    assert rescaled.tolist() == pytest.approx(h(values.double().numpy()), rel=1e-5, abs=0)
    assert losses.unscale_values(rescaled).tolist() == pytest.approx(values, rel=1e-5, abs=0)


def test_a_return_stops_at_n_at_a_lost_life_and_at_the_sequences_end():
    rewards = torch.tensor([[1.0, 1, 1], [2, 2, 2], [4, 4, 0]])
    discounts = torch.tensor([[0.5, 0, 0.5], [0.5, 0.5, 0.5], [0.5, 0.5, 0.5]])
    next_values = torch.tensor([[100.0, 100, 100], [20, 20, 20], [40, 40, 999]])
    returns = losses.n_step_returns(rewards, discounts, next_values, rewards > 0, n=2)
    assert returns[:, 0].tolist() == [1 + 1 + 5, 2 + 2 + 10, 4 + 20]
    assert returns[:, 1].tolist() == [1, 14, 24]
    assert returns[:2, 2].tolist() == [7, 2 + 10]  # a time limit


def table_network(q):
    """One whose outputs [T + 1, B, A] are given."""
    nothing = lambda *_: None  # noqa: E731
    return SimpleNamespace(
        sequence_outputs=lambda *_: q, burn_in=nothing, train=nothing, eval=nothing,
        rescale=losses.rescale_values, unscale=losses.unscale_values,
    )  # fmt: skip


@pytest.mark.parametrize(("double", "last_value"), [(True, 8), (False, 24)])
def test_the_loss_and_the_priority_of_a_worked_example(double, last_value):
    """Two steps and a time limit. The third step is padding, with decoys."""
    q = torch.tensor([[1.0, 9], [7, 2], [5, 4], [50, -1e9]])[:, None].requires_grad_()
    target_q = torch.tensor(h(np.array([[99.0, 99], [77, 77], [8, 24], [66, 66]])))[:, None].float()
    actions, rewards = torch.tensor([[0], [1], [1]]), torch.tensor([[3.0], [6], [0]])
    mask, weights = rewards > 0, torch.tensor([0.5])
    batch = replay.Sequences(None, actions, rewards, mask & False, mask, weights, *[None] * 4)
    settings = train_r2d2.Settings(gamma=0.5, n_step=2, double=double)
    loss, priorities, _ = train_r2d2.r2d2_loss(
        table_network(q), table_network(target_q), batch, settings
    )
    errors = h(np.array([3 + 6 / 2 + last_value / 4, 6 + last_value / 2])) - [1, 2]
    assert loss.item() == pytest.approx(0.5 * (errors**2).sum() / 2, rel=1e-5)
    assert priorities.item() == pytest.approx(0.9 * errors.max() + 0.1 * errors.mean(), rel=1e-5)
    loss.backward()
    expected = [[-errors[0] / 2, 0], [0, -errors[1] / 2], [0, 0], [0, 0]]
    assert q.grad[:, 0].numpy() == pytest.approx(np.array(expected), rel=1e-5)


@pytest.mark.parametrize(("burn_in", "stored"), [(0, True), (3, True), (7, True), (3, False)])
def test_a_replayed_sequence_has_the_values_that_acting_had(burn_in, stored):
    """Also where the episode is younger than the burn-in. Without stored memories, only there."""
    settings = train_r2d2.Settings(env="CartPole-v1", zero_head=False, num_envs=3, lstm_size=8)
    torch.manual_seed(0)
    network = train_r2d2.build_network(spec := envs.spec(settings), settings).requires_grad_(False)
    buffer = replay.ReplayBuffer(
        spec, 500, 3, CPU, longest_n=4, period=2, burn_in=burn_in,
        memory_shape=(2, 8) if stored else None,
    )  # fmt: skip
    acted, memory = {}, network.initial_state(3)
    with TensorGames(envs.make_for_training(settings, [1]), CPU) as games:
        buffer.begin(games.inputs)
        for _ in range(60):
            choice = network.choose(games.inputs, memory, 1.0)
            acted |= zip(map(tuple, games.inputs.frames.tolist()), choice.values, strict=True)
            step = games.step(choice)
            memory = network.restart(choice.state, step.ended)
            buffer.add(choice.actions, step, memory if stored else None)
    batch = buffer.sample_sequences(200, 4)
    memory = network.burn_in(batch.burn_in, batch.burn_in_mask, batch.memory)
    values = network.values_from(network.sequence_outputs(batch.inputs, memory)).amax(2)[:-1]
    states = batch.inputs.frames[:-1][batch.mask].tolist()
    values[batch.mask] -= torch.stack([acted[tuple(state)] for state in states])
    agrees = (values * batch.mask).abs().amax(0) < 1e-6
    assert torch.equal(agrees, torch.ones(200).bool() if stored else ~batch.burn_in_mask.all(0))


def test_the_network_is_given_its_last_action_and_reward_beside_a_mask():
    settings = train_r2d2.Settings(env="Taxi-v4", reward_scale=0.5)
    with envs.make(settings, 1, 0) as games:
        first = games.observation.extras[0]
        action = first[-6:].argmax()
        extras = games.step(np.array([action])).arrived.extras
    assert first[:7].tolist() == [0] * 7
    assert extras[0, :7].tolist() == [*np.eye(6)[action], -0.5]
    encoder = train_r2d2.build_network(games.spec, settings).encoder
    encoder.reward_unit.fill_(0.25)
    features = encoder(*Inputs.of(games.observation, CPU))
    assert features[0, -13:].tolist() == pytest.approx(
        [*extras[0, :6], np.tanh(-2), *extras[0, 7:]]
    )


def test_on_atari_rewards_are_whole_and_a_life_ends_no_return():
    settings = train_r2d2.Settings(env="Pong")
    assert (settings.reward_clip, settings.life_loss_terminal) == (False, False)


def test_it_remembers_a_cue_in_an_episode_shorter_than_the_burn_in(run):
    flags = "--sequence 8 --burn-in 20 --lstm-size 32 --hidden-size 32 --dueling-size 0 --lr 5e-3"
    flags += " --steps 6k --learning-starts 200 --train-every 32 --target-every 200"
    succeed("train_r2d2", f"--env '{toy('Recall')}' --seed 1 --threads 1", flags,
            "--eval-episodes 100 --run-dir", run)  # fmt: skip
    assert column(run, "evaluations", "mean") == [1]
    assert pixelplay.load(run).play(20)["mean"] == 1


@pytest.mark.slow
def test_a_time_limit_is_bootstrapped(run, tmp_path):
    """B is worth 10. Calling the cut death gives under 2."""
    flags = "--gamma 0.9 --frame-stack 1 --steps 4000 --train-every 4 --replay-size 500 --n-step 2"
    flags += " --target-every 20 --lr 0.01 --lr-end-fraction 0.01 --run-dir"
    succeed("train_r2d2", tiny("train_r2d2", "UnevenTimeLimit"), flags, run)
    succeed("test_agent", run, "--episodes 1 --trace trace.npz")
    assert np.load(tmp_path / "trace.npz")["values"][:2] == pytest.approx([9, 10], abs=0.4)


def test_the_last_reward_keeps_its_scale_on_another_game(run):
    flags = (
        "--env doom:basic --network mlp --resolution 12x16 --no-game-variables --steps 1 --run-dir"
    )
    succeed("train_r2d2", tiny("train_r2d2"), flags, run)
    settings = pixelplay.load(run).settings
    assert pixelplay.load(run, env="doom:predict_position").settings.reward_scale == 0.01
    assert (
        held_out._settings_for("doom:predict_position", settings, envs.describe("doom:basic"))[
            0
        ].reward_scale
        == 0.01
    )


def test_a_frozen_encoder_comes_from_a_script_that_has_no_reward_unit(tmp_path):
    game = "--env boxes --last-actions 0 --steps 1"
    succeed("train_dqn", tiny("train_dqn"), game, "--run-dir parent")
    flags = "--no-last-reward --init-from parent --freeze encoder --run-dir child"
    succeed("train_r2d2", tiny("train_r2d2"), game, flags)
    parent, child = (pixelplay.load(name).network.encoder for name in ("parent", "child"))
    assert all(map(torch.equal, parent.parameters(), child.parameters()))


def test_loading_with_other_rewards_says_that_they_are_an_input(run, capsys):
    succeed("train_r2d2", tiny("train_r2d2"), "--env boxes --steps 1 --run-dir", run)
    pixelplay.load(run, reward_scale=0.5)
    assert "--reward-scale changes the last reward" in capsys.readouterr().err
