import av
import numpy as np
import pytest
from helpers import CPU, call, contents, every_script, make_games, scores, succeed, tiny, toy, train
from PIL import Image, ImageSequence

from pixelplay._play import overlay
from pixelplay._play.baselines import FixedPolicy
from pixelplay._play.evaluation import play


@pytest.fixture
def trained(run):
    train("train_dqn", run, "--steps 100")
    return run


def test_json_and_trace_agree_and_the_folder_is_untouched(trained, tmp_path):
    untouched = contents(trained)
    report = scores(tmp_path, trained, "--episodes 3 --trace trace.npz")
    trace = np.load(tmp_path / "trace.npz")
    assert report.keys() == {"env", "protocol", "mean", "std", "episodes"}
    assert np.bincount(trace["episode"]).tolist() == [e["steps"] for e in report["episodes"]]
    totals = np.bincount(trace["episode"], trace["rewards"]).tolist()
    assert totals == [episode["score"] for episode in report["episodes"]]
    assert (trace["observations"].shape[1:], trace["observations"].dtype) == ((4, 12, 12), np.uint8)
    assert len(trace["values"]) == len(trace["actions"]) == trace["repeats"].sum()
    assert contents(trained) == untouched


@pytest.mark.parametrize(
    ("game", "rate"), [("Breakout", 60), ("doom:basic", 35), ("flappy", 30), ("boxes", 15)]
)
def test_a_video_is_the_whole_episode_in_colour_at_real_speed(tmp_path, game, rate):
    flags = f"--policy random --env {game} --episodes 1 --max-episode-frames 200"
    report = scores(tmp_path, flags, "--video videos/play.mp4")
    assert report == scores(tmp_path, flags)
    with av.open(str(tmp_path / "videos/play.mp4")) as video:
        assert video.streams.video[0].average_rate == rate
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == report["episodes"][0]["frames"]
    assert np.ptp(frames[-1], axis=2).max() > 30


def test_the_overlay_colours_each_frame_by_its_option(run, tmp_path):
    succeed("train_option_critic", tiny("train_option_critic"), "--steps 20 --run-dir", run)
    flags = "--episodes 1 --seed 1 --trace trace.npz"
    assert scores(tmp_path, run, flags, "--overlay --video a.mp4") == scores(tmp_path, run, flags)
    options = np.load(tmp_path / "trace.npz")["options"]
    with av.open(str(tmp_path / "a.mp4")) as video:
        *_, last = (frame.to_ndarray(format="gray") for frame in video.decode(video=0))
    assert len(set(options)) > 1
    assert last.shape[0] > last.shape[1]
    brightness = overlay._OPTION_COLOURS[options] @ [0.299, 0.587, 0.114]
    assert np.corrcoef(last[-5, -len(options) :], brightness)[0, 1] > 0.9


def test_a_gif_lasts_as_long_as_the_episode(tmp_path):
    succeed("test_agent", "--policy random --env Pong --max-episode-frames 240 --video a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
        assert np.array(gif.convert("RGB"), int)[100, 80] == pytest.approx((144, 72, 17), abs=8)
    assert milliseconds == pytest.approx(4000, abs=80)


def test_a_vector_game_is_recorded_through_its_renderer(tmp_path):
    succeed("test_agent", "--policy random --env CartPole-v1 --video a.mp4")
    with av.open(str(tmp_path / "a.mp4")) as video:
        assert video.streams.video[0].width == 600


@every_script
def test_watching_needs_a_display(script, run, capsys, monkeypatch):
    train(script, run, "--steps 100")
    assert call(script, "--test --resume", run) == 2
    assert "--video" in capsys.readouterr().err
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    untouched = contents(run)
    succeed(script, "--test --max-episode-frames 5 --resume", run)
    assert "episode 1: score" in capsys.readouterr().out
    assert contents(run) == untouched


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--checkpoint best", "never evaluated"),
        ("--checkpoint 77", "It has: 0, 100"),
        ("--env Pong", "does not fit"),
        ("--video a.avi", ".mp4"),
        ("--json .", "cannot write"),
    ],
)
def test_bad_input(trained, capsys, flags, named):
    assert call("test_agent", trained, flags) == 2
    assert named in capsys.readouterr().err


def test_a_policy_that_never_serves_is_cut_at_the_cap(tmp_path):
    flags = "--policy noop --env Breakout --no-fire-reset --max-episode-frames 1001 --episodes 1"
    (episode,) = scores(tmp_path, flags)["episodes"]
    assert (episode["end"], episode["frames"], episode["score"]) == ("truncated", 1001, 0)


def test_each_environment_plays_its_quota():
    with make_games(toy("Noise"), count=3) as games:
        episodes = play(FixedPolicy(games.spec, None), games, 20, CPU)
    assert np.bincount([episode.env for episode in episodes]).tolist() == [7, 7, 6]
