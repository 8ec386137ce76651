"""The asynchronous scripts' whole losses and acting, on networks whose outputs are set by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, a3c_loss, step_of
from pytest import approx  # noqa: PT013
from torch.nn.utils import prune

from pixelplay import Choice, GameSpec, Inputs
from pixelplay.scripts import models, train_a3c, train_async_dqn, train_option_critic
from pixelplay.scripts.base_network import BaseNetwork
from pixelplay.scripts.monitors import CollapseWatch, OptionUse
from pixelplay.scripts.rollouts import Rollout

STATES = 4
SPEC = GameSpec((STATES,), 1, 0, 2)


def seeing(*states):
    return Inputs(torch.eye(STATES)[list(states)], torch.zeros(len(states), 0))


def build(kind, **settings):
    script = {"q": train_async_dqn, "actor-critic": train_a3c, "option-critic": train_option_critic}
    return script[kind].build_network(SPEC, script[kind].Settings(network="mlp", **settings))


@torch.no_grad()
def tabular(kind, tables, **settings):
    """A network whose features are the one-hot state, so that each head is a table by state."""
    network = build(kind, hidden_size=STATES, **settings)
    for parameter in network.parameters():
        parameter.zero_()
    for layer in network.encoder.dense[::2]:
        layer.weight.copy_(torch.eye(STATES))
    for head, table in tables.items():
        getattr(network, head).weight.copy_(torch.tensor(table))
    return network


@torch.no_grad()
def two_steps(network, end=None, **chosen):
    """States 0, 1, 2 with rewards 1, 2. With an `end`, state 3 then starts the next episode."""
    rollout = Rollout(None)
    for t in range(2):
        values = network.choose(seeing(t), network.initial_state(1)).values
        details = {name: torch.tensor([row[t]]) for name, row in chosen.items()}
        ended = t == 1 and end is not None
        following = seeing(3 if ended else t + 1)
        step = step_of([t + 1], [ended and end == "death"], [ended], seeing(t + 1), following)
        choice = Choice(torch.tensor([0]), values, None, details.get("repeats"), details)
        rollout.add(seeing(t), choice, step)
    return rollout


def test_a_time_limit_inside_a_rollout_is_valued_at_its_own_last_state():
    rollout = Rollout(None)
    for t, cut in enumerate([[False, True], [False, False]]):
        choice = Choice(torch.zeros(2), torch.tensor([10.0 * t, 10.0 * t + 1]))
        rollout.add(
            seeing(0, 0), choice, step_of([0, 0], [False] * 2, cut, seeing(2 * t, 2 * t + 1))
        )
    network = SimpleNamespace(values=lambda inputs, _: -inputs.frames.argmax(1).float())
    values = rollout.next_acting_values(network)
    assert values.tolist() == [[10, -1], [-2, -3]]


@pytest.mark.parametrize(
    ("end", "lambda_", "returns"),
    [(None, 1, [4.5, 7]), ("time", 1, [4.5, 7]), ("death", 1, [2, 2]), (None, 0.5, [4.75, 7])],
)
def test_async_q_bootstraps_from_the_target_network(end, lambda_, returns):
    network = tabular("q", {"action_head": [[1, 2, 90, 90], [0, 50, 90, 90]]})
    target = tabular("q", {"action_head": [[70, 8, 3, 70], [70, 4, 10, 70]]})
    settings = train_async_dqn.Settings(gamma=0.5, rollout=2, num_envs=1, return_lambda=lambda_)
    batch = train_async_dqn._with_returns(two_steps(network, end), network, target, settings)
    loss, _ = train_async_dqn._q_loss(network, batch, settings)
    loss.backward()
    errors = np.array(returns) - [1, 2]
    assert loss.item() == approx(np.sum(errors**2))
    assert network.action_head.weight.grad.tolist() == [[*-2 * errors, 0, 0], [0] * 4]
    assert all(parameter.grad is None for parameter in target.parameters())


@pytest.mark.parametrize("lstm", [False, True])
def test_a_pass_uses_each_transition_once_and_an_lstm_gets_whole_environments(lstm):
    numbers = torch.arange(12).view(3, 4)
    observations = Inputs(torch.arange(12)[:, None], torch.zeros(12, 0))
    state = torch.arange(4) if lstm else None
    batch = train_async_dqn._Batch(observations, numbers, numbers, numbers < 0, state)
    settings = train_async_dqn.Settings(batch_size=6, passes=2, lstm=lstm)
    parts = list(train_async_dqn._minibatches(batch, settings))
    assert [part.actions.shape for part in parts] == [(3, 2) if lstm else (1, 6)] * 4
    assert torch.cat([part.actions.flatten() for part in parts]).bincount().tolist() == [2] * 12
    for part in parts:
        assert part.inputs.frames.ravel().tolist() == part.returns.flatten().tolist()
        assert not lstm or torch.equal(part.first_state, part.actions[0])


def test_each_environment_draws_its_final_epsilon():
    settings = train_async_dqn.Settings(seed=1, workers=1, num_envs=2000)
    values, counts = np.unique(train_async_dqn._final_epsilons(settings, 0), return_counts=True)
    assert values.tolist() == [0.01, 0.1, 0.5]
    assert counts / 2000 == approx([0.3, 0.4, 0.3], abs=0.03)
    assert settings.epsilon_steps == 2000 * 100_000


def test_figar_shares_one_advantage_and_discounts_by_the_repeats_length():
    network = tabular("actor-critic", {"value_head": [[1, 2, 16, 90]]}, repeats=(1, 3))
    settings = train_a3c.Settings(gamma=0.5, repeats=(1, 3), discount_by_repeat=True)
    loss = a3c_loss(network, two_steps(network, "time", repeats=[1, 3]), settings)
    loss.backward()
    # G_1 = 2 + 16 / 8 and G_0 = 1 + G_1 / 2, so both advantages are 2.
    assert loss.item() == approx(2 * (2 * math.log(4) + 2 - 0.01 * math.log(4)))
    assert network.value_head.weight.grad.tolist() == [[-2, -2, 0, 0]]
    assert network.policy_head.weight.grad[0].tolist() == approx([-1, -1, 0, 0])
    assert network.repeat_head.weight.grad[0].tolist() == approx([-1, 1, 0, 0])


@pytest.mark.parametrize("reaches", [True, False])
def test_the_repeat_head_may_be_kept_from_training_the_encoder(reaches):
    tables = {"n_head": [[1.0] * 4]}
    network = tabular("actor-critic", tables, binomial_repeats=True, repeat_gradient=reaches)
    settings = train_a3c.Settings(binomial_repeats=True)
    a3c_loss(network, two_steps(network, repeats=[1, 1]), settings).backward()
    assert network.n_head.weight.grad.any()
    assert network.encoder.dense[0].weight.grad.any() == reaches


def test_a_centred_policy_gradient_leaves_out_what_all_states_share():
    gradients, tables = [], {"value_head": [[1, 2, 16, 90]], "policy_head": [[1.0] * 4, [0] * 4]}
    for centered in (False, True):
        network = tabular("actor-critic", tables, center_policy_gradient=centered)
        loss = a3c_loss(network, two_steps(network), train_a3c.Settings())
        loss.backward()
        head = network.policy_head
        gradients.append(
            (loss, head.weight.grad, head.bias.grad, network.encoder.dense[0].bias.grad)
        )
    (loss, weight, bias, below), centred = gradients
    mean_features = torch.tensor([0.5, 0.5, 0, 0])
    torch.testing.assert_close(centred, (loss, weight - bias.outer(mean_features), bias, below))


@pytest.mark.parametrize(("scale", "values"), [(1, [11, 12]), (0.5, [10.5, 11])])
def test_shared_heads_add_to_every_option(scale, values):
    tables = {"q_head": [[1.0] * 4, [2] * 4], "shared_q_head": [[10.0] * 4]}
    tables["shared_policy_head"] = [[3.0] * 4, [0] * 4]
    network = tabular(
        "option-critic", tables, num_options=2, shared_heads=True, own_head_scale=scale
    )
    q, _, logits = network.heads(network.features(seeing(0)))
    assert (q.tolist(), logits.tolist()) == ([values], [[[3, 0], [3, 0]]])


def test_binomial_repeats_round_n_at_random():
    tables = {"n_head": [[1.25] * 4], "p_head": [[50.0] * 4]}
    network = tabular("actor-critic", tables, binomial_repeats=True)
    states = seeing(*[0] * 2000)
    repeats = network.choose(states, None).repeats.numpy()
    assert (set(repeats), repeats.mean()) == ({3, 4}, approx(3.25, abs=0.03))
    assert set(network.choose(states, None, greedy=True).repeats.tolist()) == {3}


def test_unrolling_an_lstm_repeats_what_acting_computed():
    torch.manual_seed(0)
    network = build("actor-critic", lstm=True, lstm_size=8).requires_grad_(False)
    first = state = torch.randn(2, 2, 8)
    inputs = [seeing(0, 1), seeing(2, 3), seeing(2, 2)]
    ended, values = torch.tensor([[False, False], [True, False], [False, False]]), []
    for each, ends in zip(inputs, ended, strict=True):
        choice = network.choose(each, state)
        values.append(choice.values)
        state = network.restart(choice.state, ends)
    features = network.unroll(Inputs.cat(inputs), first, ended)
    torch.testing.assert_close(network.value_head(features)[..., 0], torch.stack(values))
    assert values[2][0] == approx(network.values(seeing(2), network.initial_state(1)).item())
    assert values[2][1] != approx(values[2][0].item())


def overriding(**methods):
    def change(network):
        network.__class__ = type("Own", (type(network),), methods)

    return change


def doubled_memory(network, features, state):
    output, state = BaseNetwork._remember(network, features, state)
    return output, 2 * state


LSTM_CHANGES = {
    "none": lambda _: None,
    "pruned": lambda network: prune.l1_unstructured(network.lstm, "weight_hh", 0.5),
    "hook": lambda network: network.lstm.register_forward_hook(lambda *call: call[-1][::-1]),
    "no bias": lambda network: setattr(
        network, "lstm", torch.nn.LSTMCell(network.lstm.input_size, 8, bias=False)
    ),
    "restart": overriding(restart=lambda _, state, ended: 0.9 * state * ~ended[:, None, None]),
    "_remember": overriding(_remember=doubled_memory),
}


@pytest.mark.parametrize(
    ("share_ended", "order", "change"),
    [
        *((share, order, "none") for share in (0, 0.05, 0.5) for order in (1, 2)),
        *((0.05, 1, change) for change in list(LSTM_CHANGES)[1:]),
    ],
)
def test_an_unrolled_lstm_has_the_derivatives_of_single_steps(share_ended, order, change):
    torch.manual_seed(0)
    network = build("actor-critic", lstm=True, lstm_size=8)
    LSTM_CHANGES[change](network)
    inputs = [seeing(*states) for states in torch.randint(4, (30, 3)).tolist()]
    ended, first = torch.rand(30, 3) < share_ended, torch.randn(3, 2, 8)
    state, stepwise = first, []
    for each, ends in zip(inputs, ended, strict=True):
        stepwise.append(network.features(each, state))
        state = network.restart(network(*each, state)[-1], ends)

    def derivatives(features):
        found, weights = [features], list(network.lstm.parameters())
        for _ in range(order):
            loss = sum(each.square().mean() for each in found)
            found = torch.autograd.grad(loss, weights, create_graph=order > 1)
        return features, found

    unrolled = network.unroll(Inputs.cat(inputs), first, ended)
    torch.testing.assert_close(derivatives(unrolled), derivatives(torch.stack(stepwise)))


OPTION_VALUES = [[1, 2, 4, 90], [0, 6, 12, 90]]  # with epsilon 0.5: V(1) = 5, V(2) = 10


@pytest.mark.parametrize(
    ("end", "switches", "returns"),
    [
        (None, [False, False], [3, 4]),  # the tail is Q(2, option 0)
        (None, [False, True], [4.25, 6.5]),  # the tail is V(2), less the cost
        (None, [True, False], [2.5, 4]),
        ("time", [False, False], [3, 4]),
        ("death", [False, True], [2, 2]),  # no tail and no cost
    ],
)
def test_option_critic(end, switches, returns):
    network = tabular("option-critic", {"q_head": OPTION_VALUES}, num_options=2)
    settings = train_option_critic.Settings(
        gamma=0.5, num_options=2, option_epsilon=0.5, delib_cost=0.5, margin_cost=0.25
    )
    rollout = two_steps(network, end, options=[0, 0])
    batch = train_option_critic._batch(rollout, torch.tensor(switches)[:, None])
    loss, _ = train_option_critic._option_critic_loss(network, batch, settings)
    (loss / 2.5).backward()  # 5 times the mean of two steps
    advantages = np.array(returns) - [1, 2]
    regrets = np.array([2 - 5 + 0.75, 0 if end == "death" else 4 - 10 + 0.75])
    terms = (advantages - 0.01) * math.log(2) + 0.5 * advantages**2 + 0.5 * regrets
    assert loss.item() == approx(5 * terms.mean(), abs=1e-5)
    heads = network.q_head, network.termination_head, network.policy_head
    q, termination, policy = (head.weight.grad.numpy() for head in heads)
    assert q == approx(np.array([[*-advantages, 0, 0], [0] * 4]))
    assert termination == approx(np.array([[0, *0.25 * regrets, 0], [0] * 4]))  # at the next states
    assert policy[0] == approx([*-0.5 * advantages, 0, 0])
    assert not policy[2:].any()  # the other option's


def test_options_end_by_beta_and_a_settled_draw_stands():
    tables = {"q_head": [[0.0] * 4, [1.0] * 4], "termination_head": [[50.0, -50, 0, 0]] * 2}
    network = tabular("option-critic", tables, num_options=2, option_epsilon=0)
    states = seeing(0, 1, 0)
    options, switched = network.choose(
        states, models.RunningOptions(torch.tensor([0, 0, -1]))
    ).details.values()
    assert (options.tolist(), switched.tolist()) == ([1, 0, 1], [True, False, False])
    settled = models.RunningOptions(torch.zeros(3).long(), torch.tensor([False, True, False]))
    options, switched = network.choose(states, settled).details.values()
    assert (options.tolist(), switched.tolist()) == ([0, 0, 0], [False, True, False])


@pytest.mark.parametrize(
    ("num_envs", "length", "switched", "ended", "due"),
    [
        (1, 4, True, False, False),
        (1, 5, True, False, True),
        (1, 29, False, False, False),
        (1, 30, False, False, True),
        (1, 1, False, True, True),
        (2, 1, False, True, False),
        (2, 5, False, False, True),
    ],
)
def test_when_option_critic_updates(num_envs, length, switched, ended, due):
    rollout = Rollout(None)
    rollout.steps = [step_of([0], [ended], [ended], None)] * length
    settings = train_option_critic.Settings(num_envs=num_envs)
    assert (
        train_option_critic._update_is_due(rollout, [torch.tensor([switched])] * length, settings)
        == due
    )


def test_option_use_is_counted_for_each_episode():
    use = OptionUse(1, 2, CPU)
    for option, switched in [(0, False), (0, False), (1, True), (1, True), (1, False)]:
        use.add(torch.tensor([option]), torch.tensor([switched]))
    assert list(use.pop(0).values()) == [0.5, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("rate", "share", "warning"),
    [(0.3, 0.5, ""), (0, 0.5, "never end"), (1, 0.5, "every step"), (0.3, 0.95, "one takes")],
)
def test_a_collapse_is_warned_of_once(capsys, rate, share, warning):
    watch = CollapseWatch(2)
    for step in (1, 2):
        shares = {"option_0_share": share, "option_1_share": 1 - share}
        watch({"step": step, "termination_rate": rate} | shares)
    lines = capsys.readouterr().err.splitlines()
    assert [warning in line for line in lines] == [True] * bool(warning)
