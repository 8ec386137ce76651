"""Groups of games that take turns, and stacks that are built on the device, change no step."""

import pytest
import torch
from helpers import CPU, first_in_ci

from pixelplay import Actor, Choice, TensorGames
from pixelplay._games import tensor_games
from pixelplay._games.starting import local_backend
from pixelplay.scripts import envs, exploration, train_dqn

SHORT = {"num_envs": 5, "max_episode_frames": 7, "network": "mlp", "game_processes": 0}


class Counting:
    """Its memory is the steps of the episode so far, and its action depends on that."""

    def initial_state(self, count):
        return torch.zeros(count, dtype=torch.int64)

    def restart(self, state, ended):
        return state * ~ended

    @staticmethod
    def act(turn):
        envs = torch.arange(len(turn.state)) if turn.envs is None else turn.envs
        seen = turn.inputs.frames.flatten(1).double().sum(1)
        return Choice((envs * turn.state) % 2, seen, turn.state + 1, details={"envs": envs})


def played(**settings):
    settings = train_dqn.Settings(**SHORT | settings)
    found = []
    with Actor(envs.make_groups(settings, [1]), CPU, Counting()) as games:
        for index in range(30):
            choice = games.send(Counting.act, acts_ahead=index % 4 > 0)
            before = games.inputs, games.state
            step = games.receive()
            rewards = step.rewards * step.reward_unit
            episodes = [episode[:4] for episode in step.episodes]
            found.append([before, choice, rewards, step[1:5], episodes])
    assert any(episodes for *_, episodes in found)
    return found


@first_in_ci(
    [
        {"env": "CartPole-v1", "normalize_rewards": True, "last_actions": 2, "frame_stack": 2},
        {"env": "Pong", "stack_padding": "zeros", "max_episode_frames": 60},
        {"env": "boxes", "color": True, "game_processes": 2},
        {"env": "Breakout", "protocol": "sticky", "game_processes": 2, "max_episode_frames": 24},
        {"env": "doom:basic", "max_episode_frames": 24},
    ],
    "settings",
)
def test_two_groups_with_stacks_on_the_device_play_the_steps_of_one(settings, monkeypatch):
    expected = played(**settings | {"game_processes": 0})
    monkeypatch.setattr(tensor_games, "stacks_on", lambda _: True)
    found = played(**settings, game_groups=2)
    torch.testing.assert_close(found, expected)


def test_a_group_is_sent_on_before_the_other_is_received(monkeypatch):
    calls = []
    for name in ("send", "receive"):

        def noted(games, *arguments, name=name, method=getattr(TensorGames, name)):  # noqa: B008
            calls.append(f"{name} {len(games)}")
            return method(games, *arguments)

        monkeypatch.setattr(TensorGames, name, noted)
    settings = train_dqn.Settings(env="CartPole-v1", game_groups=2, **SHORT)
    with Actor(envs.make_groups(settings, [1]), CPU, Counting()) as games:
        for acts_ahead in (True, False):
            games.send(Counting.act, acts_ahead=acts_ahead)
            games.receive()
    assert ", ".join(calls) == (
        "send 3, send 2, receive 3, send 3, receive 2, send 2, receive 3, receive 2"
    )


def test_acting_ahead_leaves_the_choice_that_was_played():
    settings = train_dqn.Settings(env="CartPole-v1", game_groups=2, last_actions=1, **SHORT)
    held = torch.zeros(5, dtype=torch.int64)

    def act(turn):
        actions = held[turn.envs[0] : turn.envs[-1] + 1].bitwise_xor_(1)  # in place
        return Choice(actions, actions.float(), turn.state)

    with Actor(envs.make_groups(settings, [1]), CPU, Counting()) as games:
        for _ in range(3):
            choice = games.send(act)
            with pytest.raises(ValueError, match="second send"):
                games.send(act)
            assert torch.equal(games.receive().arrived.extras.argmax(1), choice.actions)


def test_a_step_on_the_device_is_of_separate_tensors_and_its_games_have_one_owner(monkeypatch):
    monkeypatch.setattr(tensor_games, "stacks_on", lambda _: True)
    settings = train_dqn.Settings(env="CartPole-v1", frame_stack=2, last_actions=1, **SHORT)
    batch = envs.make_for_training(settings, [1])
    with TensorGames(batch, CPU) as games:
        step = games.step(Choice(torch.ones(5, dtype=torch.int64), torch.zeros(5)))
        with pytest.raises(ValueError, match="already belong"):
            TensorGames(batch, CPU)
    for tensor in (*step[:3], *step.inputs):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes


def test_each_group_keeps_its_own_holds():
    explorer, halves = exploration.EzGreedy(2000, 50, 0, CPU), torch.arange(2000).view(2, -1)

    def choose(envs, action):
        choice = Choice(torch.full((1000,), action), torch.zeros(1000))
        return explorer.choose(lambda _: choice, 1.0, envs=envs).actions

    choose(halves[0], 1), choose(halves[1], 2)
    assert [set(choose(envs, 0).tolist()) for envs in halves] == [{0, 1}, {0, 2}]


def test_a_subclass_of_the_batch_keeps_its_own_stacks_on_a_gpu(monkeypatch):
    class Inverted(envs.Batch):
        def receive(self):
            step = super().receive()
            shown = step.observation._replace(stack=-step.observation.stack)
            return step._replace(arrived=shown, observation=shown)

    monkeypatch.setattr(tensor_games, "stacks_on", lambda _: True)
    settings = train_dqn.Settings(env="CartPole-v1", frame_stack=3, **SHORT)
    batch = Inverted(local_backend(settings, [1, 2]), settings)
    with TensorGames(batch, CPU) as games:
        step = games.step(Choice(torch.ones(2, dtype=torch.int64), torch.zeros(2)))
    assert torch.equal(step.inputs.frames, -torch.from_numpy(batch.observation.stack))
