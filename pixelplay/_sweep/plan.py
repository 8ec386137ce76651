"""From a sweep's flags to its runs, each checked before any starts."""

import contextlib
import hashlib
import io
import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import filelock
import yaml

from pixelplay._atari_names import games_in
from pixelplay._catalog.arguments import Arguments, literal, spelt, split_outside_brackets
from pixelplay._errors import UsageError, suggestion
from pixelplay._paths import SUITE
from pixelplay._run import disk, folder, source
from pixelplay._settings.common import LogSettings
from pixelplay._settings.fields import Declared, declared, plain, refuse_decimal_commas
from pixelplay._settings.files import read_settings
from pixelplay._sweep.same_code import require_same_code
from pixelplay._system import machine
from pixelplay._system.console import warn

_MOST_RUNS = 10_000
_LONGEST_NAME = 80
_OURS = ("--run-dir", "--resume", "--resume-if-exists", "--test", "--print-config", "--dry-run")
# A repeat of the sweep may change these: they lengthen a run or move it, and leave it the same run.
_MAY_CHANGE = {
    "steps",
    "episodes",
    "env",
    "device",
    "cuda_graphs",
    "parallel",
    "isolate_games",
    *declared(LogSettings),
}


@dataclass
class Job:
    name: str  # its run folder, within the sweep's
    out: Path
    script: Path
    flags: list[str]
    seed: int
    game: str = ""  # these three are known once it has been checked
    steps: int = 0
    episodes: int | None = None
    memory: int = 0  # bytes of its replay, if its game has been tried
    disk: int = 0  # and those that its checkpoints will still take

    @property
    def run_dir(self) -> Path:
        return self.out / self.name

    @property
    def log(self) -> Path:
        return self.out / "logs" / f"{self.name}.log"

    @property
    def arguments(self) -> list[str]:
        place = ["--run-dir", str(self.run_dir), "--resume-if-exists"]
        return [*self.flags, "--seed", str(self.seed), *place]

    @property
    def command(self) -> list[str]:
        return [sys.executable, str(self.script), *self.arguments]

    @property
    def shown_command(self) -> str:
        script = self.script.name if source.is_ours(self.script) else str(self.script)
        return shlex.join(["python", script, *self.arguments])

    @property
    def environment(self) -> dict[str, str]:
        """What a script outside the checkout needs, to import what the sweep did."""
        if source.is_ours(self.script):
            return {}
        return {"PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(SUITE)]))}

    def is_finished(self) -> bool:
        try:
            meta = folder.read_meta(self.run_dir)
        except UsageError:
            return False
        enough_episodes = self.episodes is not None and meta["episodes"] >= self.episodes
        return meta["finished"] and (meta["step"] >= self.steps or enough_episodes)


class _Choice(NamedTuple):
    """One value along one axis of the sweep."""

    name: str
    flags: tuple[str, ...]


def make_jobs(
    script: ModuleType,
    out: Path,
    games: list[str],
    seeds: list[int],
    varied: list[str],
    shared_flags: list[str],
    within: str = "",
) -> list[Job]:
    """Their folders are `within` one of the sweep's."""
    games = [game for name in games for game in games_in(name)]
    axes = {"--env": [_Choice(_folder_name(game), (f"--env={game}",)) for game in games]}
    for text in varied:
        try:
            flag, choices = _axis(text, script.Settings)
        except UsageError as problem:
            raise UsageError(f"{within.replace('/', ': ')}{problem}") from None
        if flag in axes:
            raise UsageError(f"--vary names {flag} twice. List all its values in one.")
        axes[flag] = choices
    axes = {flag: list(dict.fromkeys(choices)) for flag, choices in axes.items() if choices}
    for flag in (word.split("=")[0].replace("--no-", "--") for word in shared_flags):
        if flag == "--seed":
            raise UsageError("give the sweep --seeds, before the --, and not the script --seed.")
        if flag == "--wrapper" and flag in axes:  # the varied ones go around it
            bare = ("--wrapper=none",)
            axes[flag] = [c._replace(flags=()) if c.flags == bare else c for c in axes[flag]]
        elif flag in (*_OURS, *axes) and flag != "--config":
            raise UsageError(f"the sweep sets {flag} itself; leave it out after the --.")

    # Seeds vary slowest, so a sweep that is cut short has tried every setting.
    combinations = itertools.product(dict.fromkeys(seeds or [1]), *axes.values())
    jobs = [
        Job(
            name=within + "/".join([*(choice.name for choice in choices), f"seed-{seed}"]),
            out=out,
            script=Path(str(script.__file__)).absolute(),
            flags=[*shared_flags, *(flag for choice in choices for flag in choice.flags)],
            seed=seed,
        )
        for seed, *choices in itertools.islice(combinations, _MOST_RUNS + 1)
    ]
    if len(jobs) > _MOST_RUNS:
        raise UsageError(f"that is over {_MOST_RUNS:,} runs, the limit for one sweep.")
    return jobs


def _axis(text: str, settings_class: type) -> tuple[str, list[_Choice]]:
    word, _, values = text.partition("=")
    texts = split_outside_brackets(values)
    if not all(texts):
        raise UsageError(f"--vary takes FLAG=A,B, such as lr=1e-4,3e-4, not {text!r}.")
    if word.strip().lstrip("-").lower() == "config":
        files = [_Choice(f"config={_folder_name(file)}", ("--config", file)) for file in texts]
        return "--config", files
    _, entry = setting_named(word, settings_class, "--vary")
    return f"--{entry.label}", [
        _Choice(f"{entry.label}={_folder_name(each)}", (flag_for(entry, each),))
        for each in spellings(entry, texts, f"--vary {entry.label}")
    ]


def spellings(entry: Declared, texts: list[str], where: str) -> list[str]:
    """Of the values that commas parted."""
    if entry.kind is not str and not entry.rules.each:
        try:
            refuse_decimal_commas(texts, int if entry.kind is int else float)
        except ValueError as problem:
            raise UsageError(f"{where} {problem}") from None
    if entry.key:
        return [spelt(literal(text)) for text in texts]
    if entry.rules.each:
        return [" ".join(entry.parse(text, where)) or "none" for text in texts]
    if entry.kind is Arguments:
        raise UsageError(f"{where} needs one argument's name, as in {entry.label}.KEY=A,B.")
    return [spelling(plain(entry.parse(text, where))) for text in texts]


def setting_named(word: str, settings_class: type, where: str) -> tuple[str, Declared]:
    name, _, key = word.strip().lstrip("-").replace("-", "_").partition(".")
    name, known = name.lower(), declared(settings_class)
    if name in ("env", "seed"):
        raise UsageError("games and seeds have flags of their own: --env and --seeds.")
    if name not in known or known[name].flag in _OURS:
        raise UsageError(f"{where}: the script has no setting {name!r}.{suggestion(name, known)}")
    if not key:
        return name, known[name]
    if known[name].kind is not Arguments or not key.isidentifier():
        raise UsageError(f"{where}: only a game's arguments are named as in env-kwargs.KEY.")
    return f"{name}.{key}", replace(known[name], key=key)


def flag_for(entry: Declared, text: str) -> str:
    if entry.key:
        return f"{entry.flag}={entry.key}={text}"
    if entry.kind is bool:
        return entry.flag if text == "true" else f"--no-{entry.flag[2:]}"
    return f"{entry.flag}={text}"


def spelling(value: Any) -> str:
    """One for each value, so that 0.020 and 2e-2 name the same run."""
    if isinstance(value, list):
        return ",".join(map(spelling, value)) or "none"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _folder_name(text: str) -> str:
    """The text itself if it is safe. Else its safe parts, and a hash that keeps it distinct."""
    name = re.sub(r"^doom:", "doom-", text)
    if re.fullmatch(rf"\w[\w.,+-]{{0,{_LONGEST_NAME}}}", name) and name not in ("logs", "slurm"):
        return name
    safe = re.sub(r"[^\w.,+-]+", "-", re.split(r"[/\\]", text)[-1]).strip("-.")[:_LONGEST_NAME]
    return f"{safe}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")


def check(script: ModuleType, jobs: list[Job], here: bool, code: bool = False) -> None:
    """Refuse the whole sweep if any run's settings are bad. If it runs `here`, try its game too.

    With `code`, also if other code trained the runs that its folder holds.
    """
    configs = [settings_of(script, job) for job in jobs]
    if code:
        require_same_code(jobs[0].out, _code_of(jobs, configs))
    tried: dict[tuple[str, ...], machine.Needs] = {}
    warnings: dict[str, None] = {}
    first_seeds: dict[Path, dict[str, Any]] = {}
    names: dict[str, str] = {}  # by settings
    for job, config in zip(jobs, configs, strict=True):
        if (twin := names.setdefault(repr(config), job.name)) != job.name:
            raise UsageError(
                f"{twin} and {job.name} would be the same run. A flag after the -- wins over a "
                "--config file. Nothing was started."
            )
        job.game, job.steps, job.episodes = config["env"], config["steps"], config["episodes"]
        if folder.holds_run(job.run_dir):
            _require_same_run(job, config, script.Settings)
        else:
            folder.require_vacant(job.run_dir)
        first = first_seeds.setdefault(job.run_dir.parent, config)
        for name in (name for name in _horizons(script.Settings) if config[name] != first[name]):
            message = (
                f"seeds have {name} {first[name]} and {config[name]}, since a run keeps the "
                "schedules of its first start. A report will not pool them."
            )
            warnings[message] = None
        kind = (*job.flags, str(folder.holds_run(job.run_dir)))
        if not here or job.is_finished():
            continue
        if kind not in tried:
            with machine.noting_needs() as tried[kind]:
                lines = _call(script, job, "--dry-run")[1].splitlines()
            warnings |= dict.fromkeys(line.removeprefix("warning: ") for line in lines)
        job.memory = tried[kind].memory
        job.disk = max(0, tried[kind].disk - disk.bytes_in(job.run_dir))
    for warning in warnings:
        warn(warning)


def _code_of(jobs: list[Job], configs: list[dict[str, Any]]) -> dict[Path, source.Record]:
    """By run folder. Only a setting that is text can name code."""
    by_texts: dict[str, source.Record] = {}
    by_run = {}
    for job, config in zip(jobs, configs, strict=True):
        texts = repr([value for value in config.values() if isinstance(value, str | list)])
        if texts not in by_texts:
            by_texts[texts] = source.Source(job.script.resolve(), config).record()
        by_run[job.run_dir] = by_texts[texts]
    return by_run


def settings_of(script: ModuleType, job: Job) -> dict[str, Any]:
    return yaml.safe_load(_call(script, job, "--print-config")[0])


def bearing_on_learning(config: dict[str, Any]) -> dict[str, Any]:
    """And on how a search compares runs."""
    free = _MAY_CHANGE - {"steps", "episodes", "env", "eval_every", "eval_episodes"}
    return {name: value for name, value in config.items() if name not in free}


def _call(script: ModuleType, job: Job, flag: str) -> tuple[str, str]:
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            status = script.main([*job.arguments, flag])
        except SystemExit:
            raise UsageError(f"for the script's flags, run {job.script.name} --help.") from None
    if status > 128:
        raise KeyboardInterrupt
    if status:
        cause = errors.getvalue().rpartition("error: ")[2].strip()
        raise UsageError(f"{job.name}: {cause} Nothing was started.")
    return output.getvalue(), errors.getvalue()


def _horizons(settings_class: type) -> list[str]:
    return [name for name, entry in declared(settings_class).items() if entry.rules.horizon]


def _require_same_run(job: Job, config: dict[str, Any], settings_class: type) -> None:
    folder.read_meta(job.run_dir)
    before = read_settings(job.run_dir / folder.CONFIG, settings_class)
    # A longer run may need a longer schedule: its learning rate may have reached zero.
    lengthened = job.steps > before.get("steps", job.steps)
    free = _MAY_CHANGE | ({*_horizons(settings_class), "lr_end_fraction"} if lengthened else set())
    for name, saved in before.items():
        if name not in free and plain(saved) != config.get(name, plain(saved)):
            raise UsageError(
                f"{job.run_dir} was run with {name} {plain(saved)}, not {config[name]}. "
                "Choose another --out for other settings."
            )


@contextlib.contextmanager
def holding(out: Path) -> Iterator[None]:
    """Make the sweep's folder, and keep a second sweep out of it."""
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(out / "logs" / ".lock", blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"another sweep is using {out}. Stop it, or choose another --out. If no machine runs "
            f"one, its lock outlived it: delete {out / 'logs' / '.lock'}."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
