"""The example that adds resets and a self-predictive loss to DQN."""

from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, column, weights

import pixelplay
from pixelplay import GameSpec, Inputs
from pixelplay._system.user_code import import_file
from pixelplay.scripts import replay

FILE = ROOT / "examples/resets_and_spr.py"


def test_the_loss_of_a_worked_example():
    """The model adds the action to the second number. The third step is padding."""
    network = SimpleNamespace(
        features=lambda inputs: inputs.frames,
        transition=lambda latents, actions: latents + actions[:, None] * torch.tensor([0, 1]),
    )
    frames = torch.tensor([[1.0, 0], [3, 3], [-2, 1], [-1, -3]])[:, None]
    mask = torch.tensor([[True], [True], [False]])
    batch = replay.Sequences(*[None] * 10)._replace(
        inputs=Inputs(frames, torch.zeros(4, 1, 0)), actions=torch.ones(3, 1), mask=mask
    )
    assert import_file(FILE).spr_loss(network, network, batch).item() == pytest.approx((0 + 1) / 2)


def test_a_reset_redraws_the_heads_and_halves_the_encoder():
    example = import_file(FILE)
    settings = example.Settings(env="CartPole-v1", zero_head=False, seed=1)
    network = example.build_network(GameSpec((4,), 1, 0, 2), settings)
    for each in network.parameters():
        each.detach().fill_(100)
    example.reset(network, settings, step=5)
    for name, each in network.named_parameters():
        assert each.mean().item() == pytest.approx(50 * name.startswith("encoder"), abs=1.1)


def test_its_head_learns_and_is_saved_resumed_and_loaded(run):
    flags = {"env": "CartPole-v1", "seed": 1, "threads": 1, "run_dir": run, "eval_every": 0}
    flags |= {"learning_starts": 200, "batch_size": 16, "log_every": 400, "reset_every": 1600}
    pixelplay.train(FILE, steps=1200, lr_steps=4000, **flags)
    before = weights(run)["transition.of_action.weight"]
    resumed = pixelplay.train(FILE, resume=run, steps=1216, lr=1e-30)
    assert torch.equal(resumed.agent.network.transition.of_action.weight, before)
    pixelplay.train(FILE, resume=run, steps=2800, lr=2e-3)
    losses = dict(zip(*(column(run, "progress", key) for key in ("step", "spr_loss")), strict=True))
    assert losses[400] > 2 * losses[1600] < losses[2000]
