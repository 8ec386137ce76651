"""A plain command learns a vector game, whatever the size of its rewards."""

import importlib

import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    SCRIPTS,
    WORKER_SCRIPTS,
    call,
    column,
    config,
    first_in_ci,
    same_tensors,
    soon,
    step_of,
    succeed,
    weights,
)

import pixelplay
from pixelplay import GameSpec, Inputs
from pixelplay._run.checkpoints import read_weights
from pixelplay.scripts import envs, exploration, losses, replay, train_a3c, train_ppo, train_rainbow

GAMES = ROOT / "tests/awkward_games.py"
QUIET = "--seed 1 --threads 1 --device cpu"


def short(script, game, steps):
    own = soon(script, "--replay-size 1k --learning-starts 100")
    return f"{QUIET} {own} --env '{GAMES}:{game}' --num-envs 4 --steps {steps} --eval-every 0"


@first_in_ci(["train_dqn", "train_ppo", *sorted({*SCRIPTS} - {"train_dqn", "train_ppo"})], count=2)
def test_the_size_of_rewards_changes_nothing_that_is_learned(script, tmp_path):
    """The factors are powers of two, so even the rounding is the same, also across a resume."""
    runs = [tmp_path / game for game in ("Vector", "small_pay", "large_pay")]
    for run in runs:
        succeed(script, short(script, run.name, 200), "--lr-steps 400 --run-dir", run)
        succeed(script, "--steps 400 --resume", run)
    learned = [weights(run) for run in runs]
    units = np.array([pixelplay.load(run).reward_unit for run in runs])
    if script == "train_r2d2":  # which keeps the unit, to read its last reward in
        assert [each.pop("encoder.reward_unit").item() for each in learned] == pytest.approx(units)
    assert all(same_tensors(learned[0], each) for each in learned[1:])
    assert read_weights(runs[0], "latest", print)["reward_unit"][0] >= 400
    assert (units / units[0]).tolist() == [1, 1 / 1024, 1024]
    assert column(runs[0], "progress", "reward_unit")[-1] == pytest.approx(units[0])
    assert set(column(runs[2], "episodes", "score")) <= set(range(0, 21 * 1024, 1024))


def test_the_unit_is_the_returns_standard_deviation_or_the_largest_reward():
    settings = train_ppo.Settings(env=f"{GAMES}:Steady", num_envs=2, gamma=0.9)
    with envs.make_for_training(settings, [1]) as games:
        steps = [games.step(np.array([0, 0])) for _ in range(40)]
    returns = [3 * (1 - 0.9**t) / 0.1 for t in range(1, 21)]
    assert (steps[0].reward_unit, steps[0].rewards.tolist()) == (3, [1, 1])
    assert steps[-1].reward_unit == pytest.approx(np.std(returns))
    assert steps[-1].rewards == pytest.approx(3 / np.std(returns))


@pytest.mark.parametrize("wrapper", [(), ("gymnasium.wrappers.TimeLimit(max_episode_steps=3)",)])
def test_a_steady_pay_keeps_the_values_within_eight_units(wrapper):
    settings = train_ppo.Settings(env=f"{GAMES}:Treadmill", wrapper=wrapper, num_envs=1, gamma=0.9)
    with envs.make_for_training(settings, [1]) as games:
        *_, last = (games.step(np.array([0])) for _ in range(400))
    assert last.reward_unit == pytest.approx(10 / 8)


def test_a_warm_start_keeps_the_unit_only_for_the_same_rewards(tmp_path):
    def unit(name, steps, *flags):
        run = tmp_path / name
        succeed("train_ppo", short("train_ppo", "Priced", steps), *flags, "--run-dir", run)
        return pixelplay.load(run).reward_unit

    assert unit("dear", 200, "--env-kwargs price=1000") > 4000
    # A few steps alone give a unit of under two rewards.
    assert unit("same", 4, "--env-kwargs price=1000 --init-from", tmp_path / "dear") > 4000
    assert unit("cheap", 4, "--init-from", tmp_path / "dear") < 2


@pytest.mark.parametrize("flags", ["", "--reward-scale 0.25"])
def test_a_loaded_agents_unit_is_that_of_its_training(flags, run):
    succeed("train_ppo", short("train_ppo", "Vector", 40), flags, "--run-dir", run)
    unit = 4 if flags else pytest.approx(column(run, "progress", "reward_unit")[-1])
    for changes in ({}, {"reward_scale": 0.5}, {"reward_clip": True}):
        assert pixelplay.load(run, **changes).reward_unit == unit


def test_a_warm_start_warns_of_values_in_another_unit(run, capsys):
    flags = short("train_ppo", "Vector", 4)
    succeed("train_ppo", flags, "--run-dir", run)
    succeed("train_ppo", flags, "--init-from", run, "--run-dir same")
    assert "another unit" not in capsys.readouterr().err
    succeed("train_ppo", flags, "--init-from", run, "--no-normalize-rewards --run-dir other")
    assert "another --normalize-rewards" in capsys.readouterr().err


def test_a_resumed_run_keeps_its_unit(run, capsys):
    succeed("train_ppo", short("train_ppo", "Vector", 40), "--run-dir", run)
    for flag in ("--no-normalize-rewards", "--reward-scale 0.5", "--reward-clip"):
        assert call("train_ppo", "--steps 80 --resume", run, flag) == 2
        assert "--normalize-rewards cannot change on resume" in capsys.readouterr().err


def test_a_small_score_is_not_printed_as_zero(run, capsys):
    flags = "--env-kwargs price=1e-6 --eval-every 200 --run-dir"
    succeed("train_ppo", short("train_ppo", "Priced", 200), flags, run)
    printed = capsys.readouterr().out
    assert "score 2e-05" in printed
    assert "mean 2e-05" in printed


def test_a_replay_gives_old_rewards_in_the_newest_unit_also_when_resumed():
    spec, state = GameSpec((1,), 1, 0, 2), Inputs(torch.zeros(1, 1), torch.zeros(1, 0))
    buffer, resumed = (replay.ReplayBuffer(spec, 50, 1, CPU) for _ in range(2))
    buffer.begin(state)
    for unit in (1.0, 2.0, 4.0, 8.0):
        step = step_of([4 / unit], [False], [False], state)._replace(reward_unit=unit)
        buffer.add(torch.tensor([0]), step)
    resumed.write_slots(0, buffer.read_slots(0, buffer.slots_written))
    resumed.load_state_dict(buffer.state_dict())
    for each in (buffer, resumed):
        assert set(each.sample(30, 1, 0.9).returns.tolist()) == {0.5}


@pytest.mark.parametrize("flag", ["--reward-scale 0.5", "--reward-clip", "--no-normalize-rewards"])
def test_a_scale_of_the_users_takes_its_place(flag, capsys):
    succeed("train_ppo", "--env CartPole-v1 --print-config", flag)
    assert "\nnormalize_rewards: false\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("game", "flags", "preset"),
    [
        ("Vector", "", "fast"),
        ("Planes", "", "fast"),
        ("Vector", "--preset none", None),
        ("Sides", "", None),
    ],
)
def test_a_game_without_pictures_gets_fast_and_says_so(game, flags, preset, run, capsys):
    succeed("train_ppo", short("train_ppo", game, 20), flags, "--lr-steps 99 --run-dir", run)
    assert ("--preset none gives the classic" in capsys.readouterr().out) == bool(preset)
    succeed("train_ppo", "--steps 40 --resume", run)
    assert config(run)["preset"] == preset
    if not flags:
        assert train_ppo.Settings(env=f"{GAMES}:{game}").preset == preset


@pytest.mark.parametrize(
    ("given", "normalises"),
    [
        ({"env": "CartPole-v1"}, True),
        ({"env": f"{GAMES}:Planes", "observation": "vector"}, True),
        ({"env": "CartPole-v1", "value_max": 100}, False),
        ({"env": "Pong"}, False),
    ],
)
def test_c51_has_normalised_rewards_unless_they_are_clipped_or_it_has_a_range(given, normalises):
    assert train_rainbow.Settings(preset=None, **given).normalize_rewards == normalises


def test_a_presets_recurrent_section_follows_the_flag(capsys):
    assert train_a3c.Settings(env="CartPole-v1").rollout == 5
    assert train_a3c.Settings(env="CartPole-v1", lstm=True).rollout == 20
    succeed("train_a3c", "--env CartPole-v1 --lstm --print-config")
    assert "\nrollout: 20\n" in capsys.readouterr().out


def test_each_number_of_a_vector_gets_its_own_scale_and_outliers_are_squashed():
    settings = train_ppo.Settings(env=f"{GAMES}:Instruments")
    encoder = train_ppo.build_network(envs.spec(settings), settings).encoder
    encoder.calibrate(Inputs(torch.tensor([[5.0, 0, 7], [5.1, 5000, 7]]), torch.zeros(2, 0)))
    prepared = encoder._normalize(torch.tensor([[5.1, 0, 7], [5.05, 252_500, 9]]))
    assert prepared.numpy() == pytest.approx(np.log([[2, 1 / 2, 1], [1, 101, 3]]), abs=1e-4)


def test_a_tiny_vector_is_normalised_as_a_large_one_is():
    settings, frames, seen = train_ppo.Settings(env=f"{GAMES}:Vector"), torch.randn(9, 2), []
    for scale in (2.0**-24, 2.0**24):
        encoder = train_ppo.build_network(envs.spec(settings), settings).encoder
        encoder.calibrate(Inputs(scale * frames, torch.zeros(9, 0)))
        seen.append(encoder._normalize(scale * frames))
    assert torch.equal(*seen)


def test_a_warm_start_reads_a_vector_raw_only_if_its_parent_read_the_same_kind_so(tmp_path):
    raw = "--no-normalize-input --run-dir parent"
    succeed("train_dqn", short("train_dqn", "Vector", 200), raw)
    for game in ("Steady", "Instruments"):
        succeed("train_dqn", short("train_dqn", game, 200), "--lr 1e-30",
                f"--init-from parent --run-dir {game}")  # fmt: skip
    inputs = torch.eye(2), torch.zeros(2, 0)
    parent, child = (pixelplay.load(name).network(*inputs) for name in ("parent", "Steady"))
    assert parent.abs().min() > 0
    assert torch.allclose(child, parent)
    assert config(tmp_path / "Instruments")["normalize_input"]


def test_a_warm_start_on_another_game_measures_its_input_afresh():
    succeed("train_dqn", short("train_dqn", "Gauge", 200), "--run-dir parent")
    succeed("train_dqn", short("train_dqn", "Dial", 200), "--init-from parent --run-dir child")
    assert pixelplay.load("child").network.encoder.input_gain.item() == 2


@pytest.mark.parametrize("script", ["train_dqn", "train_async_dqn", "train_rainbow"])
def test_a_zero_head_values_everything_at_zero(script):
    module = importlib.import_module(script)
    for zero_head in (True, False):
        settings = module.Settings(env=f"{GAMES}:Vector", zero_head=zero_head)
        network = module.build_network(envs.spec(settings), settings)
        assert network.values(Inputs(torch.eye(2), torch.zeros(2, 0)), None).any() != zero_head


@first_in_ci(["train_dqn", "train_async_dqn", "train_rainbow", "train_r2d2"], count=2)
def test_epsilon_falls_only_from_the_first_reward_on_also_when_resumed(script, run):
    flags = "--epsilon-end 0 --epsilon-steps 200 --log-every 100 --lr-steps 400 --run-dir"
    succeed(script, short(script, "LatePay", 300), flags, run)
    succeed(script, "--steps 340 --resume", run)
    child = run.with_name("child")  # whose parent has seen a reward
    succeed(script, short(script, "LatePay", 100), "--init-from", run, flags, child)
    warm_up = 100 if script == "train_rainbow" else 0
    for folder, delay in ((run, 200), (child, warm_up)):
        steps, epsilons = (np.array(column(folder, "progress", n)) for n in ("step", "epsilon"))
        assert epsilons == pytest.approx(np.clip(1 - (steps - delay) / 200, 0, 1))


def test_a_rising_epsilon_and_one_in_episodes_do_not_wait_for_a_reward():
    def halfway(**schedule):
        settings = train_rainbow.Settings(env=f"{GAMES}:LatePay", **schedule)
        return exploration.epsilon_at(settings, step=50, episodes=5)

    assert halfway(epsilon_start=1, epsilon_end=0, epsilon_steps=100) == 1
    assert halfway(epsilon_start=0, epsilon_end=1, epsilon_steps=100) == 0.5
    assert halfway(epsilon_start=1, epsilon_end=0, epsilon_episodes=10) == 0.5


def test_the_log_barrier_pulls_up_a_lost_action_and_ignores_an_illegal_one():
    logits = torch.tensor([0.0, -30.0, 5.0], requires_grad=True)
    barrier = losses.log_barriers(losses.masked(logits, torch.tensor([True, True, False])))
    barrier.backward()
    assert barrier.item() == pytest.approx(15)
    assert logits.grad.tolist() == pytest.approx([0.5, -0.5, 0])


def last_score(script, flags, run):
    workers = "--workers 1" * (script in WORKER_SCRIPTS)
    succeed(script, QUIET, workers, "--eval-every 10M", flags, "--run-dir", run)
    return column(run, "evaluations", "mean")[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "least"),
    [
        *((script, "--env FrozenLake-v1 --eval-episodes 1000", 0.68) for script in SCRIPTS),
        ("train_async_dqn", "--env Acrobot-v1", -95),
        ("train_dqn", "--env MountainCar-v0", -115),
        ("train_dqn", "--env CartPole-v1 --steps 100k", 490),
        ("train_ppo", "--env CartPole-v1 --steps 100k", 490),
        ("train_dqn", f"--env {GAMES}:large_pay --steps 10k", 19.5 * 1024),
        ("train_dqn", f"--env {GAMES}:small_pay --steps 10k", 19.5 / 1024),
        ("train_ppo", f"--env {GAMES}:large_pay --steps 30k", 19.5 * 1024),
        ("train_ppo", f"--env {GAMES}:small_pay --steps 30k", 19.5 / 1024),
        ("train_dqn", f"--env {GAMES}:Instruments --steps 10k", 19.5),
        ("train_ppo", f"--env {GAMES}:LongRecall --lstm --steps 50k", 0.95),
        ("train_rnd", f"--env {GAMES}:LongRecall --lstm --steps 200k", 0.95),
        ("train_r2d2", f"--env {GAMES}:LongRecall --steps 50k", 0.95),
        ("train_a3c", f"--env {GAMES}:LongRecall --lstm --steps 200k", 0.95),
        ("train_async_dqn", f"--env {GAMES}:LongRecall --lstm --steps 200k", 0.95),
    ],
)
def test_it_learns(script, flags, least, run):
    assert last_score(script, f"--eval-episodes 100 {flags}", run) >= least


@pytest.mark.slow
def test_asynchronous_q_opens_the_door(run):
    pytest.importorskip("minigrid")
    flags = "--env MiniGrid-DoorKey-5x5-v0 --eval-episodes 100"
    assert last_score("train_async_dqn", flags, run) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["", "--munchausen"])
def test_rainbow_keeps_going_to_a_goal_that_pays_little(flag, run):
    last_score("train_rainbow", f"--env {GAMES}:Corridor --steps 32k --eval-every 8k {flag}", run)
    assert column(run, "evaluations", "mean") == pytest.approx([0.1] * 4)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--head c51", "--preset none --learning-starts 1k"])
def test_c51s_range_fits_cartpoles_returns(flags, run):
    last_score("train_rainbow", f"--env CartPole-v1 --steps 40k {flags}", run)
    assert max(column(run, "progress", "clipped_targets")) < 0.01
    q, unit = (column(run, "progress", name)[-1] for name in ("mean_q", "reward_unit"))
    assert q * unit > 10
