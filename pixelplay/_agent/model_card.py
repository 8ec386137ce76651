"""A pack's README.md, as the Hugging Face Hub shows it."""

import re
import shlex
from typing import Any

import yaml

from pixelplay._agent.agent import Agent
from pixelplay._run.source import Record
from pixelplay._settings.common import describe_protocol
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.layers import describe_chosen, make_settings
from pixelplay._settings.presets import presets_of
from pixelplay._system.console import format_score, plural
from pixelplay._system.user_code import names_code

VIDEO = "replay.mp4"


def write(
    meta: dict[str, Any],
    agent: Agent,
    config: dict[str, Any],
    code: Record,
    report: dict[str, Any],
    has_video: bool,
    edited: list[str],
) -> str:
    """`config` and `code` are the pack's, whose paths are its own."""
    game, script = re.split(r"[/\\]", config["env"])[-1], meta["script"]
    score = f"{format_score(report['mean'])} +/- {format_score(report['std'])}"
    result = {
        "task": {"type": "reinforcement-learning"},
        "dataset": {"name": game, "type": game},
        "metrics": [{"type": "mean_reward", "value": score}],
    }
    header = {
        "library_name": "pixelplay",
        "tags": ["reinforcement-learning", "deep-reinforcement-learning", game],
        "model-index": [{"name": script, "results": [result]}],
    }
    how, own_script = report["protocol"], code.get("script", {}).get("file")
    protocol = describe_protocol(agent.settings, meta.get("game", {}))
    named = [*(["--script", own_script] if own_script else []), *_code_flags(agent, config)]
    trainer = ["python", own_script] if own_script else ["pixelplay", script]
    trained = [*trainer, *_training_flags(script, agent.settings, config)]
    caution = ", once you have read what this names" * bool(named)
    parent = ", but for the other run's weights that it began from" * ("parent" in meta)
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        f"# {_code(script)} on {_code(game)}",
        f"A pixelplay agent, after {agent.step:,} steps. It scores **{score}** (mean and standard "
        f"deviation) over {plural(len(report['episodes']), 'episode')} from seed {how['seed']} "
        f"with `--num-envs {how['num_envs']}`, "
        f"at epsilon {how['epsilon']:g}{', greedy' * how['greedy']}. "
        f"Its protocol is {_code(protocol)}.",
        f"Edited between training and that score: {', '.join(map(_code, edited))}." * bool(edited),
        f"[The first of those episodes]({VIDEO})" * has_video,
        f"To score it, in this folder{caution}:",
        _block(["pixelplay", "test_agent", ".", *named]),
        f"To train it again{parent} (`config.yaml` has every setting):",
        _block(trained),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """A user's text stays text."""
    fence, line = _fence(text, 1), " ".join(text.split())
    return f"{fence} {line} {fence}" if "`" in line else f"{fence}{line}{fence}"


def _block(words: list[str]) -> str:
    fence = _fence(command := shlex.join(words), 3)
    return f"{fence}sh\n{command}\n{fence}"


def _code_flags(agent: Agent, config: dict[str, Any]) -> list[str]:
    words = [w for n in ("env", "network") if names_code(config[n]) for w in (f"--{n}", config[n])]
    words += ["--wrapper", *config["wrapper"]] if config["wrapper"] else []
    return words + (["--env-kwargs", *agent.settings.env_kwargs.pairs] * bool(config["env_kwargs"]))


def _training_flags(script: str, settings: Any, config: dict[str, Any]) -> list[str]:
    """Those that differ from the preset's on this game."""
    kind, known = type(settings), declared(type(settings))
    game = describe_chosen(kind, vars(settings)).read_as(settings.observation)
    basis = {name: getattr(settings, name) for name in ("preset", "steps", "optimizer")}
    basis |= {"lstm": True} if getattr(settings, "lstm", False) else {}
    usual, unasked = (
        recorded(make_settings(kind, game, asked, presets=presets_of(script, kind)))
        for asked in (basis, {"preset": settings.preset})
    )
    usual |= {name: unasked[name] for name in basis}
    words = []
    for name in dict.fromkeys(["env", "preset", "steps", *config]):
        value, flag = config[name], known[name].flag
        if value == usual[name] and name not in ("env", "preset", "steps", "workers"):
            continue
        if isinstance(value, bool):
            words += [flag if value else f"--no-{flag[2:]}"]
        elif known[name].takes_words:
            words += [flag, *(settings.env_kwargs.pairs if name == "env_kwargs" else value)]
        elif isinstance(value, list):
            words += [flag, ",".join(map(str, value)) or "none"]
        else:
            words += [flag, "none" if value is None else str(value)]
    return words
