"""Which runs were trained by the same code."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pixelplay._report.labels import GAME_FILES, SOURCE, game_of, labels_of, natural
from pixelplay._report.records import Record

_Version = dict[str, str]  # by role, a hash that stands for all files with the same code
_MOST_NAMED = 2  # imported files, in a group's name


def unedited(record: Record) -> Record:
    settings = {key: value for key, value in record.settings.items() if key != SOURCE}
    return replace(record, settings=settings)


def without_comments(records: list[Record]) -> list[Record]:
    """A game's own file is hashed whole, but its code is known, as an imported file's."""
    names = {whole: name for (_, whole), name in _names_of_hashes(records).items()}

    def renamed(record: Record) -> Record:
        versions = (
            "+".join(sorted(names.get(digest, digest) for digest in version.split("+")))
            for version in record.settings[GAME_FILES].split(" then ")
        )
        files = " then ".join(version for version, _ in itertools.groupby(versions))
        return replace(record, settings=record.settings | {GAME_FILES: files})

    return [renamed(record) if GAME_FILES in record.settings else record for record in records]


def records_imports(record: Record) -> bool:
    """They came with the hashes of syntax trees."""
    return any(tree for version in record.code[:1] for _, tree in version.values())


class Edits:
    """A run's `source` depends on the others: it names the files that differ among them."""

    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self._pools: dict[str, list[int]] = defaultdict(list)  # that only edits can split
        for index, label in enumerate(labels_of([*map(unedited, records)])):
            self._pools[label].append(index)
        names = _names_of_hashes(records)
        self._histories = [
            [{role: names[role, hashes[0]] for role, hashes in files.items()} for files in history]
            for history in (record.code for record in records)
        ]
        self._sources = dict(self._each_source())

    def _hashes(self, runs: list[int]) -> dict[str, set[str]]:
        found = defaultdict(set)
        for version in (version for run in runs for version in self._histories[run]):
            for role, digest in version.items():
                found[role].add(digest)
        return found

    def _edited(self, runs: list[int]) -> list[str]:
        return sorted(role for role, hashes in self._hashes(runs).items() if len(hashes) > 1)

    def _each_source(self) -> Iterator[tuple[int, str]]:
        by_script = defaultdict(list)
        for index, record in enumerate(self._records):
            by_script[record.script].append(index)
        edited = {script: self._edited(runs) for script, runs in by_script.items()}
        for pool in self._pools.values():
            # That a run did not import a file is no edit, unless the rest disagree about it.
            agreed = {role: min(own) for role, own in self._hashes(pool).items() if len(own) == 1}
            for run in pool:
                roles = edited[self._records[run].script]
                texts = (_spelt(agreed | version, roles) for version in self._histories[run])
                yield run, " then ".join(text for text, _ in itertools.groupby(texts))

    def marked(self) -> list[Record]:
        """The runs, with a `source` that is equal where their code is."""
        return [
            replace(record, settings=record.settings | {SOURCE: self._sources[index]})
            if record.code
            else record
            for index, record in enumerate(self._records)
        ]

    def notes(self, groups: list[str], are_pooled: bool) -> Iterator[str]:
        """For each set of runs that only edits keep from being one group, given each run's."""
        for pool in self._pools.values():
            sources = sorted({self._sources[run] or "unrecorded" for run in pool})
            if len(sources) == 1:
                continue
            names = " and ".join(sorted({groups[run] for run in pool}, key=natural))
            roles = self._edited(pool)
            files = [role.removeprefix("import:") for role in roles if role.startswith("import:")]
            has_script = len(files) < len(roles) or not roles
            if len(files) > _MOST_NAMED + 1:
                files[_MOST_NAMED:] = [f"{len(files) - _MOST_NAMED} more imported files"]
            if has_script:
                files.insert(0, "their script or --network file")
            edited = (
                f"the runs of {names} have versions of {' and '.join(files)}: {', '.join(sources)}."
            )
            # Versions that meet on a game and seed are being compared, and need no advice.
            records = [self._records[run] for run in pool]
            compared = len({(game_of(run), run.settings["seed"]) for run in records}) < len(pool)
            if are_pooled:
                yield f"{edited} They are pooled, and nothing has checked that they learn alike."
            elif not compared:
                yield f"{edited} They are kept apart. If they learn alike, give --ignore-edits."


def _names_of_hashes(records: list[Record]) -> dict[tuple[str, str], str]:
    """Files that differ only in comments go by one's hash, which its copy has in its name."""
    files = [item for record in records for version in record.code for item in version.items()]
    code = {(role, whole): tree for role, (whole, tree) in files if tree}
    firsts: dict[tuple[str, str], str] = {}
    return {
        (role, whole): firsts.setdefault((role, code.get((role, whole), whole)), whole)
        for role, (whole, _) in sorted(files)
    }


def _spelt(version: _Version, edited: list[str]) -> str:
    parts = [version.get("script", "unrecorded")]
    if "network" in edited and "network" in version:
        parts.append(version["network"])
    imports = [
        f"{role.removeprefix('import:')}@{version[role]}"
        for role in edited
        if role in version and role not in ("script", "network")
    ]
    if len(imports) > _MOST_NAMED:
        imports = ["imports@" + hashlib.sha256(" ".join(imports).encode()).hexdigest()[:8]]
    return "+".join(parts + imports)
