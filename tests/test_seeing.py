"""Videos of evaluations, pictures of the input, and the signs of lost plasticity."""

import io

import av
import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    call,
    column,
    curve,
    same_tensors,
    succeed,
    tiny,
    train,
    weights,
)
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from pixelplay import Inputs, UsageError
from pixelplay._play.input_picture import input_picture
from pixelplay._run import media, plasticity
from pixelplay._system.user_code import import_file


def _images(run, name):
    events = EventAccumulator(str(run / "tensorboard"), {"images": 0}).Reload()
    return {
        each.step: np.array(Image.open(io.BytesIO(each.encoded_image_string)))
        for each in events.Images(f"images/{name}")
    }


def _frames(video):
    with av.open(video) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def test_each_evaluation_has_a_video_and_learning_is_the_same(run, tmp_path):
    flags = "--steps 80 --eval-every 40 --eval-episodes 1"
    train("train_dqn", tmp_path / "plain", flags)
    train("train_dqn", run, f"{flags} --eval-video")
    assert same_tensors(weights(run), weights(tmp_path / "plain"))
    assert column(run, "evaluations", "mean") == column(tmp_path / "plain", "evaluations", "mean")
    videos = sorted((run / "videos").iterdir())
    assert [video.name for video in videos] == [f"step-{step:012d}.mp4" for step in (40, 80)]
    assert all(map(_frames, videos))

    succeed("test_agent", run, "--video game.mp4")
    succeed("test_agent", run, "--video both.mp4 --show-input")
    game, both = _frames("game.mp4"), _frames("both.mp4")
    assert len(game) == len(both)
    assert both[0].shape[1] > 1.8 * both[0].shape[0]


def test_an_atari_video_has_every_frame_from_the_no_ops_on(run):
    train(
        "train_ppo",
        run,
        "--env Pong --num-envs 1 --max-episode-frames 60 --steps 5 "
        "--eval-every 5 --eval-episodes 1 --eval-video",
    )
    assert [len(_frames(video)) for video in (run / "videos").iterdir()] == [60]


def test_a_game_with_no_pictures_is_refused_a_video_at_the_start(run, capsys):
    flags = f"--env {ROOT}/tests/own_experiments.py:Pays --eval-video --run-dir"
    assert call("train_ppo", flags, run) == 2
    assert "--eval-video: this game has no pictures" in capsys.readouterr().err
    assert not run.exists()


def test_a_stack_is_drawn_as_tiles_and_a_vector_as_bars():
    stack = np.arange(50, 250, 50, dtype=np.uint8)[:, None, None] * np.ones((84, 84), np.uint8)
    assert input_picture(stack, False)[42::86, 42::86, 0].tolist() == [[50, 100], [150, 200]]
    assert input_picture(stack[:3], True)[42, 42].tolist() == [50, 100, 150]
    bars = input_picture(np.array([1, 0, -3], np.float32), False)
    lit = (bars != bars[0, 0]).any(2)[:, ::64]
    assert (lit[:48].sum(0).tolist(), lit[48:].sum(0).tolist()) == ([24, 0, 0], [1, 1, 36])


def test_the_dormant_share_counts_units_of_every_layer():
    class Network(nn.Sequential):
        def initial_state(self, count):
            return None

        def values(self, inputs, state):
            return self(inputs.frames).relu()

    network = Network(nn.Conv2d(1, 4, 1, bias=False), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    network[0].weight.data = torch.tensor([1, -1, 0.001, 2]).view(4, 1, 1, 1)
    network[3].weight.data.zero_()
    network[3].bias.data = torch.tensor([3.0, -1])
    found = plasticity.measure(network, Inputs(torch.ones(5, 1, 2, 2), torch.zeros(5, 0)), CPU)
    assert found == pytest.approx({"dormant_share": 3 / 6, "weight_norm": 4})


@pytest.mark.parametrize("flags", ["--workers 1", "--workers 2 --parallel threads"])
def test_tensorboard_has_the_input_and_the_plasticity_after_a_resume_too(flags, run):
    train("train_a3c", run, f"--steps 200 --lr-steps 400 {flags}")
    first = _images(run, "input")
    succeed("train_a3c", "--steps 400 --resume", run)
    assert first.keys() < _images(run, "input").keys()
    assert 0 <= curve(run, "train/dormant_share")[-1].value < 1
    norm = torch.cat(
        [
            tensor.flatten()
            for name, tensor in weights(run).items()
            if name.endswith(("weight", "bias"))
        ]
    ).norm()
    assert curve(run, "train/weight_norm")[-1].value == pytest.approx(norm.item())


def test_a_script_reaches_its_folder_and_logs_an_image(run, tmp_path):
    line = "            run.played(step, episode_values.pop)\n"
    added = (
        "            run.log_image('mine', torch.tensor([[0.0, 0.2], [1, 1]]))\n"
        "            (run.folder / 'mine.txt').write_text(str(run.step))\n"
    )
    (copy := tmp_path / "copy.py").write_text(
        (ROOT / "train_dqn.py").read_text().replace(line, line + added)
    )
    flags = f"{tiny('train_dqn')} --steps 8 --run-dir {run}"
    assert import_file(copy).main(flags.split()) == 0
    assert (run / "mine.txt").read_text() == "8"
    drawn = {step: image.tolist() for step, image in _images(run, "mine").items()}
    assert drawn == {4: [[0, 51], [255, 255]], 8: [[0, 51], [255, 255]]}
    media.drop_after(run, 4)
    assert [step for step, _ in media.images(run)] == [4]
    for name, image in {"../up": np.zeros((2, 2)), "flat": np.zeros(3)}.items():
        with pytest.raises(UsageError, match="an image"):
            media.write_image(run, name, 1, image)
