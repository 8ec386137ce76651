"""What the user keeps in a run: the state in its checkpoints, and files in its folder."""

import enum
import os
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call, curve, succeed, tiny, train
from tensorboard.backend.event_processing import plugin_event_accumulator
from torch.utils.tensorboard import SummaryWriter

import pixelplay
from pixelplay._run import state_dicts

Pair = namedtuple("Pair", "left right")
Phase = enum.Enum("Phase", "EARLY LATE")
ARRAYS = [
    np.arange(6, dtype=np.uint16).reshape(2, 3)[:, ::-1],
    np.asfortranarray(np.ones((2, 3), ">f4")),
    np.array(2.5),
    np.zeros((0, 4), bool),
    np.array(["a", "bc"]),
    np.array([(1, 2.0)], [("n", "i1"), ("x", "f8")]),
    np.array([None, (1, 2)], object),
]
SCALARS = [np.float32(0.1), np.float64("nan"), np.int8(-3), np.True_, np.str_("a"), 2**70, b"", 1j]
STATE = {
    "mean": np.ones(3),
    "count": np.float32(2),
    "arrays": ARRAYS,
    "scalars": tuple(SCALARS),
    "recent": deque([Pair(np.ones(1), torch.ones(2))], maxlen=5),
    "keys": {(0, 1): 1, 2.5: 2, None: 3, True: 4, np.int64(7): 5, b"\xff": 6},
    "texts": {"a/b": np.ones(1), "#1": 1, 1: 2, "__packed__": 3},
    "kinds": [{1}, frozenset("a"), Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1])],
    "others": [Phase.LATE, Path("a"), range(3), torch.Size([2]), torch.half, np.dtype("i2")],
}


class Kept:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@pytest.fixture
def own(monkeypatch):
    """It is added to the `state` of train_dqn's learner."""
    parts = {}

    def learner(state, **others):
        return pixelplay.Learner(state=state | parts, **others)

    monkeypatch.setattr("train_dqn.Learner", learner)
    return parts


def test_the_older_random_streams_come_back_where_they_were():
    streams = [np.random.RandomState(1), np.random.RandomState(np.random.PCG64(1))]
    plain = random.Random(1)
    for draw in (plain.gauss, *(stream.normal for stream in streams)):
        draw()  # which keeps a second for the next call
    *back, plain_back = state_dicts.unpack(state_dicts.pack([*streams, plain], "state"))
    assert [each.normal(size=3).tolist() for each in back] == [
        each.normal(size=3).tolist() for each in streams
    ]
    assert (plain_back.gauss(), plain_back.random()) == (plain.gauss(), plain.random())


def test_state_comes_back_as_it_went_in(own, run):
    stream = np.random.Generator(np.random.MT19937(1))
    own |= {"mine": Kept(STATE), "a/b": Kept([stream])}
    train("train_dqn", run, "--steps 8")
    own |= {"mine": Kept({}), "a/b": Kept([])}
    succeed("train_dqn", "--steps 16 --resume", run)
    assert repr(own["mine"].state) == repr(STATE)  # which shows types, dtypes and shapes
    assert type(own["mine"].state["recent"][0]) is Pair
    assert own["mine"].state["mean"].flags.writeable
    assert own["a/b"].state[0].random() == stream.random()


@pytest.mark.parametrize("flag", ["", "--dry-run"])
@pytest.mark.parametrize(
    ("part", "named"),
    [
        (Kept({"log": [1, print]}), "Learner.state['mine']['log'][1]"),
        (Kept({"masked": np.ma.ones(2)}), "MaskedArray"),
        (Kept({"sparse": torch.eye(2).to_sparse()}), "sparse_coo"),
        (np.ones(2), "`state_dict`"),
    ],
)
def test_what_cannot_be_saved_is_named_before_anything_is_made(part, named, flag, own, capsys):
    own["mine"] = part
    assert call("train_dqn", tiny("train_dqn"), flag, "--steps 8") == 2
    assert named in capsys.readouterr().err
    assert not os.listdir()


def test_the_users_curves_outlive_a_resume(run):
    train("train_dqn", run, "--steps 100")
    with SummaryWriter(run / "tensorboard") as writer:
        writer.add_scalar("mine", 1.5, 50)
    (theirs,) = (path for path in (run / "tensorboard").iterdir() if path.suffix != ".pixelplay")
    content = theirs.read_bytes()
    theirs = theirs.rename(theirs.with_name("events.out.tfevents.1.host"))  # it is read first
    for steps in (200, 300):
        succeed("train_dqn", f"--steps {steps} --resume", run)
    assert theirs.read_bytes() == content
    assert [point.value for point in curve(run, "mine")] == [1.5]
    assert [point.step for point in curve(run, "train/lr")] == [100, 200, 300]
    served = plugin_event_accumulator.EventAccumulator(str(run / "tensorboard")).Reload()
    assert len(served.Tensors("mine")) == 1


def test_a_resume_writes_through_no_link(run, tmp_path):
    train("train_dqn", run, "--steps 8")
    (thesis := tmp_path / "thesis").write_text("years of work")
    (run / "meta.json.partial").symlink_to(thesis)
    (run / "tensorboard/events.out.tfevents.1.1.pixelplay").symlink_to(thesis)
    os.link(thesis, run / "tensorboard/events.out.tfevents.1.2.pixelplay")
    succeed("train_dqn", "--steps 16 --resume", run)
    assert thesis.read_text() == "years of work"
