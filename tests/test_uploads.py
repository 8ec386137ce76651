"""Only CUDA keeps the source of a queued copy alive, so no other device may be sent one."""

import numpy as np
import pytest
import torch
from helpers import ROOT, random_inputs, step_of
from torch.overrides import TorchFunctionMode

import pixelplay
from pixelplay import Choice, GameSpec, Inputs
from pixelplay.scripts import replay, rollouts


class Copies(TorchFunctionMode):
    """Notes how tensors leave the host, and sends them to the meta device instead."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.pin_memory:
            self.calls.append("pinned")
            return args[0]
        if function is torch.Tensor.to and args[0].is_cpu and isinstance(args[1], torch.device):
            self.calls.append("queued" if kwargs.get("non_blocking") else "awaited")
            return args[0].to("meta")
        return function(*args, **kwargs)


@pytest.mark.parametrize("values", [np.arange(3), torch.arange(3)])
@pytest.mark.parametrize(("name", "calls"), [("cuda", ["pinned", "queued"]), ("mps", ["awaited"])])
def test_an_upload_is_queued_on_cuda_alone(values, name, calls):
    with Copies() as copies:
        pixelplay.upload(values, torch.device(name))
    assert copies.calls == calls


def test_the_replay_and_a_rollout_wait_for_copies_to_another_device():
    device, spec = torch.device("meta"), GameSpec((1, 4, 4), 2, 1, 3)
    inputs = Inputs(*(part.to(device) for part in random_inputs(spec, 2)))
    step = step_of([0, 1], [False, False], [False, True], inputs)
    step = step._replace(**{name: getattr(step, name).to(device) for name in step._fields[:3]})
    buffer, rollout = replay.ReplayBuffer(spec, 20, 2, device), rollouts.Rollout(None)
    buffer.begin(inputs)
    rollout.add(inputs, Choice(step.rewards, step.rewards), step)
    with Copies() as copies:
        buffer.add(step.rewards, step)
        rollout.edges()
    assert copies.calls == ["awaited", "awaited"]


def test_one_file_decides_which_copies_are_queued():
    files = [*ROOT.glob("*.py"), *ROOT.glob("examples/*.py"), *ROOT.glob("pixelplay/**/*.py")]
    assert [path.name for path in files if "non_blocking" in path.read_text()] == ["_tensors.py"]
