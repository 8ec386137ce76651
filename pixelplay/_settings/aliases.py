"""The flags of the programs that this suite re-implements, so that their command lines run here.

An alias works in any script that has its setting. Where a name is also ours, our meaning wins.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pixelplay._errors import UsageError
from pixelplay._settings.fields import Declared, Resolution, parse_number, parse_switch
from pixelplay._system.console import warn

Values = dict[str, Any]
_ATARI_SKIP, _SIDE = 4, 84
# kung-fu's epsilon falls from 1 by these rates an episode, to this floor.
_LINEAR_RATE, _EXPONENTIAL_RATE, _LEAST_EPSILON = -1.125e-4, -3.838e-4, 0.1


def _number(text: str) -> float:
    return parse_number(text, whole=False)


def _positive(text: str) -> int:
    if (count := int(parse_number(text, whole=True))) < 1:
        raise ValueError(f"must be at least 1, not {text}.")
    return count


def _negative(text: str) -> float:
    if (rate := _number(text)) >= 0:
        raise ValueError(f"is a rate of decay, so it must be negative, not {text}.")
    return rate


def _device(text: str) -> str:
    first, *others = text.replace(",", " ").split() or [text]
    if others:
        warn(f"--gpus {text}: a run uses one GPU, so this one takes {first}. torchrun uses more.")
    return f"cuda:{first}"


class Alias(NamedTuple):
    flags: str
    setting: str | None  # None is accepted, and does nothing
    meaning: str = ""  # where the setting's name does not say it
    convert: Callable[[str], Any] = str
    part: str | None = None  # its name in `combine`, if the setting is made from several flags
    takes_value: bool = True


# fmt: off
ALIASES = {
    "happywu/A3C": [
        Alias("--game", "env"),
        Alias("--game-source", "env", "anything but Gym means flappy", part="source"),
        Alias("--num-threads", "workers", "add --num-envs 1 for one game each"),
        Alias("--t-max", "rollout"),
        Alias("--replay-memory-length", "buffer_size"),
        Alias("--wd", "weight_decay"),
        Alias("--epsilon", "epsilon_start"),
        Alias("--anneal-epsilon-timesteps", "epsilon_steps_per_env"),
        Alias("--target-network-update-frequency", "target_every"),
        Alias("--resized-width", "resolution", "its width", _positive, "width"),
        Alias("--resized-height", "resolution", "its height", _positive, "height"),
        Alias("--agent-history-length", "frame_stack"),
        Alias("--gpus", "device", "0 means cuda:0", _device),
        Alias("--save-model-prefix", "run_dir"),
        Alias("--log-dir", "run_dir", "unless --save-model-prefix is given", part="log_dir"),
        Alias("--model-prefix", "resume", "with --load-epoch N, into a new folder NAME-from-N"),
        Alias("--load-epoch", "checkpoint"),
        Alias("--kv-store --num-epochs --num-examples --input-length --beta "
              "--network-update-frequency", None),
    ],
    "jeanharb/a2oc_delib": [
        Alias("--sub-env", "env"),
        Alias("--testing", "test", "True or False"),
        Alias("--update-freq", "rollout"),
        Alias("--max-update-freq", "max_rollout"),
        Alias("--death-ends-episode", "life_loss_terminal", "True or False"),
        Alias("--max-start-nullops", "noop_max"),
        Alias("--concat-frames", "frame_stack"),
        Alias("--entropy-reg", "entropy_weight"),
        Alias("--color-max", "frame_pool", "True means max", parse_switch, "max"),
        Alias("--color-averaging", "frame_pool", "True means mean", parse_switch, "mean"),
        Alias("--grayscale", "color", "its opposite", lambda text: not parse_switch(text)),
        Alias("--max-num-frames", "steps"),
        Alias("--max-frames-ep", "max_episode_frames"),
        Alias("--init-lr", "lr"),
        Alias("--rms-shared", "shared_statistics", "True or False"),
        Alias("--save-path", "run_dir", "the folder that holds it", part="parent"),
        Alias("--folder-name", "run_dir", "its name", part="name"),
        Alias("--load-folder", "resume"),
    ],
    "frankibem/kung-fu-master": [
        Alias("-e", "episodes"),
        Alias("-g", "gamma"),
        Alias("-lr --learning_rate", "lr"),
        Alias("-b --batch_size", "batch_size"),
        Alias("-mc --mem_cap", "replay_size"),
        Alias("-tf --target_update", "target_every_episodes"),
        Alias("-ar --action_repeat", "frame_skip", "in fours",
              lambda text: _ATARI_SKIP * _positive(text)),
        Alias("-sf --stack_frames", "frame_stack"),
        Alias("-rp --replay_period", "train_every"),
        Alias("-rss --replay_start_size", "learning_starts"),
        Alias("-exp --use_exp", "epsilon_schedule", "exponential, by episodes",
              part="exponential", takes_value=False),
        Alias("-mne --min_epsilon", "epsilon_end"),
        Alias("-de --decay_exp", "epsilon_episodes", "from a rate", _negative, "exponential_rate"),
        Alias("-dl --decay_lin", "epsilon_episodes", "from a rate", _negative, "linear_rate"),
        Alias("-md --model_dir", "run_dir"),
        Alias("-lf --log_freq", "log_every_episodes"),
        Alias("-cf --chkpt_freq", "save_every_episodes"),
    ],
}
# fmt: on
_OTHER_FORMS = [
    ("GAME", "--env, as a bare word, in train_dqn.py"),
    ("-s FILE...", "--config"),
    ("--clip-type norm", "--clip-type unit"),
    ("--resume-if-exists True", "--resume-if-exists; False leaves it out"),
]


def usable(known: dict[str, Declared]) -> dict[str, Alias]:
    """By flag, the aliases for a script with these settings."""
    return {
        flag: alias
        for aliases in ALIASES.values()
        for alias in aliases
        for flag in alias.flags.split()
        if alias.setting is None or alias.setting in known
    }


def describe(known: dict[str, Declared]) -> str:
    lines = []
    for alias in dict.fromkeys(usable(known).values()):
        ours = known[alias.setting].flag if alias.setting else "nothing"
        lines.append((alias.flags, ours + (alias.meaning and f": {alias.meaning}")))
    return "\n".join(f"{flags:36} -> {meaning}" for flags, meaning in [*lines, *_OTHER_FORMS])


def extract(words: Sequence[str], known: dict[str, Declared]) -> tuple[list[str], Values, Values]:
    """The words left for our own parser, the aliases' settings, and the parts for `combine`.

    argparse could not do this: it takes -3e-4 for a flag, and -mc for -m c.
    """
    aliases, remaining = usable(known), iter(_in_our_form(words))
    left: list[str] = []
    values: Values = {}
    parts: Values = {}
    for word in remaining:
        flag, joined, text = word.partition("=")
        if (alias := aliases.get(flag)) is None:
            left.append(word)
            continue
        if alias.takes_value and not joined and (text := next(remaining, "--")).startswith("--"):
            raise UsageError(f"{flag} needs a value.")
        try:
            value = alias.convert(text)
        except ValueError as problem:
            raise UsageError(f"{flag} {problem}") from None
        if alias.setting is None:
            warn(f"{flag} does nothing here.")
        elif alias.part:
            parts[alias.part] = value
        else:
            values[alias.setting] = known[alias.setting].parse(str(value), flag)
    return left, values, parts


def _in_our_form(words: Sequence[str]) -> Iterator[str]:
    words = list(words)
    while words:
        word, following = words.pop(0), "".join(words[:1]).lower()
        if (word == "--resume-if-exists" and following in ("true", "false")) or (
            word == "--clip-type" and following == "norm"
        ):
            word += "=" + words.pop(0)
        forms = {
            "-s": ["--config"],
            "--clip-type=norm": ["--clip-type=unit"],
            "--resume-if-exists=true": ["--resume-if-exists"],
            "--resume-if-exists=false": [],
        }
        yield from forms.get(word.lower(), [word])


def combine(parts: Values, values: Values, flags: Values, known: dict[str, Declared]) -> Values:
    """`values`, with the settings that are made of several aliases. `flags` are our own."""
    if parts.get("source", "gym").lower() != "gym":
        values["env"] = "flappy"
    if parts.keys() & {"width", "height"}:
        size = Resolution(parts.get("height", _SIDE), parts.get("width", _SIDE))
        values["resolution"] = known["resolution"].parse(str(size), "the resized screen")
    if parts.keys() & {"max", "mean"}:
        by_max = "max" if parts.get("max", True) else "last"
        values["frame_pool"] = "mean" if parts.get("mean") else by_max
    if parts.keys() & {"exponential", "exponential_rate", "linear_rate"}:
        made = _epsilon_by_episodes(parts, (values | flags).get("epsilon_end") or _LEAST_EPSILON)
        # A default of the origin gives way to our flag. A rate that was given does not.
        has_rate = parts.keys() & {"exponential_rate", "linear_rate"}
        defaults = {"epsilon_end"} if has_rate else {"epsilon_end", "epsilon_episodes"}
        given = values | flags
        values |= {k: v for k, v in made.items() if not (k in defaults and k in given)}
    return values | _folder(parts, values, flags)


def _folder(parts: Values, values: Values, flags: Values) -> Values:
    """The origins read from one folder and write to others. Here a run has one."""
    loaded, epoch = values.get("resume"), values.get("checkpoint")
    named = [values.pop("run_dir")] if "run_dir" in values else []
    if parts.keys() & {"parent", "name"}:
        if "name" not in parts and flags.get("resume_if_exists") and not loaded:
            raise UsageError("--resume-if-exists needs a named folder: add --folder-name NAME.")
        name = parts.get("name") or f"{datetime.now():%Y%m%d-%H%M%S}"
        named.append(str(Path(parts.get("parent", "runs"), name)))
    if "log_dir" in parts:
        named.append(parts["log_dir"])
    given = values | flags
    if loaded and "checkpoint" not in given:
        named.insert(0, loaded)
    elif loaded and epoch and not (given.get("test") or "run_dir" in flags):
        named = [name for name in named if name != loaded] or [f"{Path(loaded)}-from-{epoch}"]
    for other in (other for other in named if Path(other) != Path(named[0])):
        warn(f"nothing is written to {other}: all goes in the run folder, {named[0]}.")
    return {"run_dir": named[0]} if named and named[0] != loaded else {}


def _epsilon_by_episodes(parts: Values, floor: float) -> Values:
    exponential = "exponential" in parts
    if ("linear_rate" if exponential else "exponential_rate") in parts:
        warn("-dl does nothing with -exp." if exponential else "-de does nothing without -exp.")
    if exponential:
        episodes = math.log(max(floor, 1e-6)) / parts.get("exponential_rate", _EXPONENTIAL_RATE)
    else:
        episodes = (floor - 1) / parts.get("linear_rate", _LINEAR_RATE)
    return {
        "epsilon_schedule": "exponential" if exponential else "linear",
        "epsilon_episodes": max(1, round(min(episodes, 2**62))),
        "epsilon_end": floor,
    }
