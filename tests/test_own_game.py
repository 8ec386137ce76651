"""Gymnasium games as people write them: all is seen or named, and a fault is the game's."""

import importlib.util
import re
import shutil

import av
import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from helpers import (
    PPO_SCRIPTS,
    REPLAY_SCRIPTS,
    ROOT,
    SCRIPTS,
    call,
    column,
    config,
    every_script,
    first_in_ci,
    make_games,
    meta,
    rows,
    scores,
    soon,
    succeed,
)

import pixelplay
from pixelplay._catalog import gym_spaces
from pixelplay._run.metrics import info_means
from pixelplay._run.replay_chunks import read_chunk
from pixelplay._settings.presets import preset_names
from pixelplay.scripts import replay, train_dqn

GAMES = ROOT / "tests/awkward_games.py"
QUIET = "--preset fast --seed 1 --threads 1 --device cpu --eval-every 0"
RANDOM = np.random.default_rng(0)


def short(script, game, steps=200):
    own = soon(script, "--replay-size 2k --learning-starts 100")
    return f"{QUIET} {own} --env '{GAMES}:{game}' --num-envs 4 --steps {steps}"


def showing(space, value):
    env = gymnasium.Env()
    env.observation_space, env.reset = space, lambda **_: (value, {})
    return env


def box(shape, low=0, high=255, dtype=np.uint8, most=None):
    value = RANDOM.integers(max(low, -9), min(most or high, 255), shape, endpoint=True).astype(
        dtype
    )
    return showing(spaces.Box(low, high, shape, dtype), value)


def stack(env, depth):
    return gymnasium.wrappers.FrameStackObservation(env, depth)


@pytest.mark.parametrize(
    ("env", "reading", "shape", "exact"),
    [
        (box((48, 64, 3)), "picture", (48, 64, 3), True),
        (box((48, 64)), "picture", (48, 64, 1), True),
        (box((48, 64, 4)), "planes", (48, 64, 4), True),
        (box((3, 48, 64)), "planes", (48, 64, 3), True),
        (stack(box((48, 64)), 3), "planes", (48, 64, 3), True),
        (stack(box((48, 64, 3)), 2), "planes", (48, 64, 6), True),
        (stack(box((10, 10, 4), 0, 1, bool), 2), "planes", (10, 10, 8), True),
        (box((48, 64, 3), 0, 1, bool), "planes", (48, 64, 3), False),
        (box((7, 7, 3), most=10), "planes", (7, 7, 3), True),  # MiniGrid's
        (box((8, 8, 12), 0, 1, bool), "planes", (8, 8, 12), True),
        (box((12, 8, 8), 0, 1, bool), "planes", (8, 8, 12), True),
        (box((6, 7), -1, 1, np.int8), "planes", (6, 7, 1), True),
        (box((48, 48, 1), -np.inf, np.inf, np.float32), "planes", (48, 48, 1), True),
        (box((5, 6), -9, 9, np.float32), "vector", (30,), True),
        (stack(box((4,), -9, 9, np.float32), 3), "vector", (12,), True),
    ],
)
def test_every_value_of_an_array_is_kept(env, reading, shape, exact):
    first, _ = env.reset()
    assert gym_spaces.guess_reading(env, first) == reading
    screen = gym_spaces.Reader(env, reading).screen(first)
    assert screen.shape == shape
    assert np.array_equal(np.sort(screen, None), np.sort(first, None) * (1 if exact else 255))


def test_a_stack_and_planes_reach_the_network_channel_by_channel():
    with make_games(f"{GAMES}:stacked", resolution="48x48") as games:
        steps = [games.step(np.array([0])) for _ in range(6)]
        sides = [int(screen[20, 30] > 0) for screen in steps[-2].observation.stack[0]]
        assert sides == [1 - step.rewards[0] for step in steps[-4:]]
    with make_games(f"{GAMES}:Planes") as games:
        assert games.observation.stack[0].sum((1, 2)).tolist() == [0, 0, 0, 1]
        assert games.spec.stack_shape == (4, 10, 10)


def test_a_tuple_sends_its_image_to_the_encoder_and_names_what_it_leaves_out():
    parts = (
        spaces.Discrete(3, start=1),
        spaces.Box(0, 255, (40, 40, 3), np.uint8),
        spaces.Box(0, 99, ()),
    )
    space = spaces.Tuple(
        [*parts, spaces.Dict(depth=spaces.Box(0, 1, (40, 40)), say=spaces.Text(9))]
    )
    reader, value = (
        gym_spaces.Reader(showing(space, None), "picture"),
        (2, parts[1].sample(), 7.0, {}),
    )
    assert np.array_equal(reader.screen(value), value[1])
    assert reader.beside(value).tolist() == [0, 1, 0, 3]
    assert [part.name for part in reader.left_out] == ["3.depth", "3.say"]


def test_a_mask_over_the_parts_of_an_action_is_one_over_their_combinations():
    actions = gym_spaces.Actions(spaces.MultiDiscrete([2, 3], start=[5, 0]))
    legal = actions.legal((np.array([0, 1]), np.array([1, 0, 1])))
    assert [actions.of_game(each).tolist() for each in np.flatnonzero(legal)] == [[6, 0], [6, 2]]


@pytest.mark.parametrize(
    "script", [pytest.param(s, marks=[pytest.mark.slow] * (s != "train_dqn")) for s in SCRIPTS]
)
@first_in_ci(
    [
        "Planes",
        "Goal",
        "Shifting",
        "stacked",
        "WideBounds",
        "Buttons",
        "Switches",
        "Masked",
        "ArrayReward",
    ],
    "game",
    count=3,
)
def test_it_learns(script, game, run, tmp_path):
    smaller = "" if game == "Planes" else "--resolution 12x12"
    steps = (4000 if script in REPLAY_SCRIPTS else 20_000) * (3 if game == "Goal" else 1)
    own = soon(script, "--replay-size 2k --learning-starts 100") * (script not in PPO_SCRIPTS)
    flags = f"--env '{GAMES}:{game}' --num-envs 4 --steps {steps} {smaller} --run-dir"
    succeed(script, QUIET, own, flags, run)
    assert scores(tmp_path, run, "--greedy")["mean"] >= 18


@pytest.mark.parametrize(("script", "preset"), [(s, p) for s in SCRIPTS for p in preset_names(s)])
def test_a_grid_keeps_its_size_under_every_preset(script, preset):
    settings = importlib.import_module(script).Settings(env=f"{GAMES}:Planes", preset=preset)
    assert (settings.network, settings.resolution) == ("grid", None)


def test_the_first_lines_say_what_the_network_sees(run, capsys):
    succeed("train_dqn", short("train_dqn", "Goal", 8), "--run-dir", run)
    printed = capsys.readouterr()
    assert "image as a picture of 48x48, and 2 numbers beside it (swap)" in printed.out
    assert "does not see these parts of the observation: mission" in printed.err
    assert config(run)["observation"] == "picture"


def test_the_reading_can_be_overridden_and_then_stays(run, capsys):
    succeed("train_dqn", short("train_dqn", "Planes", 8), "--observation vector --run-dir", run)
    succeed("train_dqn", "--steps 16 --observation auto --resume", run)
    assert pixelplay.load(run).network.spec.screen_shape == (400,)
    assert call("train_dqn", "--steps 24 --observation planes --resume", run) == 2
    assert call("train_dqn", "--env CartPole-v1 --observation planes") == 2
    assert "two or more dimensions" in capsys.readouterr().err


def test_a_run_from_before_the_rules_keeps_its_reading(run):
    flags = "--observation legacy --resolution 12x12 --run-dir"
    succeed("train_dqn", short("train_dqn", "stacked", 8), flags, run)
    new = ("observation", "input_scale", "action_mask", "isolate_games")
    (run / "config.yaml").write_text(
        yaml.safe_dump({k: v for k, v in config(run).items() if k not in new})
    )
    shutil.copy(run / "config.yaml", "old.yaml")
    assert pixelplay.load(run).network.spec.screen_shape == (1, 12, 12)
    succeed("train_dqn", "--steps 16 --resume", run)
    succeed("train_dqn", "--config old.yaml --run-dir again")
    assert config(run)["observation"] == config(run.with_name("again"))["observation"] == "legacy"


@every_script
def test_no_illegal_action_is_ever_taken_and_the_last_info_is_logged(script, run, tmp_path):
    own = {"train_dqn": "--exploration-hold 9 --repeats 2 --double", "train_a3c": "--repeats 2"}
    flags = (
        f"{own.get(script, '--frame-skip 2')} --resolution 12x12 --eval-every 1k --eval-episodes 2"
    )
    succeed(script, short(script, "Shifting", 400), flags, "--run-dir", run)
    assert set(column(run, "episodes", "is_success")) == {1}
    assert set(column(run, "episodes", "info_score")) == {7}
    assert "note" not in rows(run, "episodes")[0]
    assert (
        column(run, "progress", "info_is_success")
        == column(run, "evaluations", "info_is_success")
        == [1]
    )
    if script in ("train_a3c", "train_option_critic", *PPO_SCRIPTS):
        assert column(run, "progress", "entropy") == [pytest.approx(np.log(2), abs=0.1)]
    for policy in ("--epsilon 0.5", "--policy random", "--policy noop"):
        assert len(scores(tmp_path, run, policy, "--episodes 2")["episodes"]) == 2
    agent = pixelplay.load(run)
    env = agent.make_env()
    observation, info = env.reset(seed=1)
    assert all(
        info["action_mask"][np.ravel(agent.act(observation, epsilon=1))[0]] for _ in range(20)
    )


@pytest.mark.parametrize("double", [False, True])
def test_a_target_never_bootstraps_from_an_illegal_action(double):
    spec = pixelplay.GameSpec((1,), 1, 3, 3, masked=True)
    settings = train_dqn.Settings(network="mlp", double=double)
    network = train_dqn.build_network(spec, settings).requires_grad_(False)
    network.action_head.weight.zero_()
    network.action_head.bias.copy_(torch.tensor([1.0, 2, 90]))
    inputs, one = pixelplay.Inputs(torch.zeros(1, 1), torch.tensor([[1.0, 1, 0]])), torch.ones(1)
    batch = replay.Batch(inputs, torch.tensor([0]), one, one / 2, inputs, one, one)
    assert train_dqn.td_loss(network, network, batch, settings)[1].tolist() == [1 + 2 / 2 - 1]


@pytest.mark.parametrize(
    ("game", "named"),
    [
        ("NanReward", "the reward nan, at its step 16"),
        ("NanObservation", "nan in observation, at its step 15"),
        ("Shrinks", "(1,), not numbers (2,), at its step 15"),
        ("NoLegalAction", "no legal action, at its step 15"),
        ("Quits", "sys.exit(0)"),
    ],
)
@first_in_ci(SCRIPTS)
def test_a_fault_is_the_games_and_is_not_stored(script, game, named, run, capsys):
    assert call(script, short(script, game, 1000), "--dry-run") == 1
    assert named in capsys.readouterr().err
    assert call(script, short(script, game, 1000), "--run-dir", run) == 1
    assert named in capsys.readouterr().err
    assert (meta(run)["step"] > 0, meta(run)["finished"]) == (True, False)
    for chunk in run.glob("checkpoints/replay/*"):
        assert all(np.isfinite(column).all() for column in read_chunk(chunk).values())


@pytest.mark.parametrize(
    ("game", "named"), [("FourValues", "truncated"), ("TooManySwitches", "2,048")]
)
def test_a_game_that_cannot_be_played_is_refused_before_a_folder_is_made(
    game, named, tmp_path, capsys
):
    assert call("train_dqn", short("train_dqn", game)) == 2
    assert named in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_render_in_floats_is_recorded_and_none_is_refused(tmp_path, capsys):
    succeed("test_agent", f"--policy random --env '{GAMES}:FloatRender' --video a.mp4")
    assert next(av.open("a.mp4").decode(video=0)).to_ndarray(format="rgb24").max() > 240
    assert call("test_agent", f"--policy random --env '{GAMES}:NoRender' --video b.mp4") == 2
    assert "render() gives no picture" in capsys.readouterr().err
    assert not (tmp_path / "b.mp4").exists()


@first_in_ci(
    [("OnePerProcess", 1), ("Windowed", 1), ("OnePerProcess", 2), ("Windowed", 2)],
    ("game", "count"),
    count=2,
)
def test_a_game_that_cannot_share_a_process_trains_and_is_evaluated(game, count, run, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    flags = f"--num-envs {count} --eval-every 150 --eval-episodes 1 --run-dir"
    succeed("train_dqn", short("train_dqn", game), flags, run)
    assert column(run, "evaluations", "step") == [150, 200]


@pytest.mark.parametrize(("flags", "frames"), [("", 200), ("--max-episode-frames 300", 300)])
def test_the_cap_that_is_said_is_played_under_any_wrapper(flags, frames, tmp_path):
    report = scores(tmp_path, f"--policy noop --env '{GAMES}:wrapped_limit' --episodes 1", flags)
    assert report["episodes"][0]["frames"] == report["protocol"]["max_episode_frames"] == frames


@pytest.mark.parametrize("game", ["ale_py:ALE/Pong-v5", f"{GAMES}:atari"])
def test_atari_through_gymnasium_says_its_true_protocol(game, run, capsys):
    succeed(
        "train_dqn", short("train_dqn", "Sides", 4), f"--env '{game}' --num-envs 1 --run-dir", run
    )
    printed = capsys.readouterr().out
    assert "skip 4, sticky 0.25" in printed
    assert "not sticky" not in printed
    assert meta(run)["game"]["files"].keys() - {GAMES.name} == {"pong.bin"}


def test_vizdooms_own_wrapper_is_a_picture_with_variables_beside_it():
    with make_games("vizdoom.gymnasium_wrapper:VizdoomBasic-v1") as games:
        assert (games.spec.stack_shape, games.spec.num_extras) == ((4, 84, 84), 4)
        assert games.step(np.array([0])).rewards == pytest.approx([-0.04])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("package", "script", "flags", "least"),
    [
        ("minatar", "train_dqn", "--env MinAtar/Breakout-v1 --steps 400k", 8),
        ("minigrid", "train_a3c", "--env MiniGrid-Empty-8x8-v0 --workers 1 --steps 200k", 0.9),
        ("minigrid", "train_a3c", "--env MiniGrid-DoorKey-5x5-v0 --workers 1 --steps 200k", 0.9),
        ("vizdoom", "train_dqn", "--env VizdoomBasic-v1 --steps 70k", 70),
        ("gymnasium", "train_dqn", "--env Taxi-v4 --steps 60k", 0.01),
    ],
)
def test_real_packages_learn_as_they_are(package, script, flags, least, seed, run):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    succeed(
        script, QUIET, flags, f"--seed {seed} --eval-every 1M --eval-episodes 100 --run-dir", run
    )
    assert column(run, "evaluations", "mean")[-1] >= least
    if "Taxi" in flags:  # an illegal pick-up or drop-off costs 10, and any other step 1
        assert all(
            float(row["score"]) in (-int(row["steps"]), 21 - int(row["steps"]))
            for row in rows(run, "episodes")
        )


def read(env, reading="auto"):
    """The reader that a run would get, and the first observation."""
    first = env.reset()[0]
    reading = gym_spaces.guess_reading(env, first) if reading == "auto" else reading
    return gym_spaces.Reader(env, reading, gym_spaces.Reader(env, reading).is_faint(first)), first


@pytest.mark.parametrize("side", [10, 48])
def test_a_stack_that_a_wrapper_moved_to_the_last_axis(side):
    space = spaces.Box(0, 255, (side, side, 4), np.uint8)
    stacked = stack(box((side, side)), 4)
    reader, first = read(TransformObservation(stacked, lambda x: x.transpose(1, 2, 0), space))
    assert np.array_equal(reader.screen(first), first)


@pytest.mark.parametrize(
    ("shape", "reading", "expected"),
    [((6, 7, 12), "planes-last", (6, 7, 12)), ((10, 6, 7), "planes-first", (6, 7, 10))],
)
def test_the_axis_of_the_planes_can_be_named(shape, reading, expected):
    assert read(box(shape, 0, 1), reading)[0].shape == expected


@pytest.mark.parametrize(("shape", "dtype"), [((64, 64, 2), "uint8"), ((64, 64), "float32")])
def test_faint_planes_survive_the_resizing(shape, dtype, tmp_path):
    (tmp_path / "faint.py").write_text(
        "import gymnasium, numpy as np\n"
        "class Faint(gymnasium.Env):\n"
        "    action_space = gymnasium.spaces.Discrete(2)\n"
        f"    observation_space = gymnasium.spaces.Box(0, 255, {shape}, np.{dtype})\n"
        "    def reset(self, seed=None, options=None):\n"
        f"        cells = np.zeros({shape}, np.{dtype})\n"
        "        cells[30, 30] = 1\n"
        "        return cells, {}\n"
    )
    with make_games("faint.py:Faint", resolution=pixelplay.Resolution(42, 42)) as games:
        assert games.spec.input_scale == 1
        assert games.observation.stack[0, -1].sum() == pytest.approx((42 / 64) ** 2, rel=0.01)


@pytest.mark.parametrize(
    ("space", "value"),
    [(spaces.Box(0, 1, (48, 48, 3)), 200.0), (spaces.Box(-np.inf, np.inf, (3,), float), 1e40)],
)
def test_values_that_would_be_spoilt_are_the_games_fault(space, value):
    reader, first = read(showing(space, np.zeros(space.shape)))
    with pytest.raises(gym_spaces.BadValueError, match=re.escape(f"{value:g}")):
        reader.screen(first + value)


@pytest.mark.parametrize("other", [((5040, 2), np.int16), ((30, 70), np.float32)])
def test_a_picture_goes_to_the_encoder_before_a_larger_sound_or_table(other):
    parts = {"picture": box((24, 24, 3)), "other": box(other[0], -99, 99, other[1])}
    space = spaces.Dict({name: env.observation_space for name, env in parts.items()})
    reader, _ = read(showing(space, {name: env.reset()[0] for name, env in parts.items()}))
    assert reader.image.name == "picture"


@pytest.mark.parametrize("mask", [[0, -np.inf, 0], [1, np.nan, 0], [0, 1, 2], []])
def test_a_mask_of_another_kind_is_refused(mask):
    with pytest.raises(gym_spaces.BadValueError, match="action_mask"):
        gym_spaces.Actions(spaces.Discrete(3)).legal(mask)


def test_gymnasiums_mask_for_buttons_and_a_mask_in_the_observation():
    mask = gym_spaces.mask_in({"action_mask": np.array([1, 2, 0])}, {})
    assert np.flatnonzero(gym_spaces.Actions(spaces.MultiBinary(3)).legal(mask)).tolist() == [4, 6]


def test_a_flag_that_only_successes_set_is_a_share_of_all_episodes():
    episodes = [pixelplay.Episode(0, 0, 0, 0, "terminated") for _ in range(4)]
    episodes[0] = episodes[0]._replace(info={"is_success": 1.0, "time": 8.0})
    assert info_means(episodes) == {"info_is_success": 0.25, "info_time": 8}
