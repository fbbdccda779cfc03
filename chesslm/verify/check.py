"""`chesslm verify`: rehash files, check scores, and replay what was trained on."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from chesslm.config.fields import as_list
from chesslm.store import index
from chesslm.store.code_history import describe, read_history
from chesslm.store.contract import (
    SUMMARIES,
    digest_of,
    is_checkpoint,
    is_done,
    kind_of,
    read_config,
    read_manifest,
    read_result,
    run_of_checkpoint,
)
from chesslm.store.moved import locate_input
from chesslm.tasks import domains
from chesslm.tasks.domain import Finding
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.verify.reported import check_scores, check_study
from chesslm.verify.settings import VerifySettings


def verify(settings: VerifySettings) -> None:
    failures = 0
    for passed, text in _findings(settings):
        print(f"{'ok' if passed else 'FAILED':7}{text}", flush=True)
        failures += not passed
    if failures:
        raise UserError(f"{failures} of the checks of {settings.input} failed.")


def _findings(settings: VerifySettings) -> Iterator[Finding]:
    is_study = read_manifest(settings.input)["kind"] == "study"
    folders = _finished_nodes(settings.input) if is_study else [settings.input]
    for path in folders:
        read_result(path)
    for path in settings.puzzles:
        domains.of_problems(path)
    lineage = _Lineage([*folders, *settings.puzzles])
    corpora = lineage.of_kind(*(domain.corpus.name for domain in domains.every()))
    if is_study:  # its first corpus may not be decontaminated yet, and nothing trains on it
        corpora = [path for path in corpora if read_result(path)["excluded"]]
    corpora = _distinct([*corpora, *lineage.used_as("games")])
    puzzles = lineage.of_kind(*(domain.problems.name for domain in domains.every()))
    puzzles = _distinct([*puzzles, *lineage.used_as("puzzles", "exclude")])
    traces = _distinct([*lineage.of_kind("traces"), *lineage.used_as("traces")])
    models = lineage.used_as("init", "branch")
    everything = _distinct([*folders, *corpora, *puzzles, *traces, *models])
    hashed = {path: _check_files(path) for path in everything}
    yield from hashed.values()
    if all(passed for passed, _ in hashed.values()):
        for path in folders:
            yield from check_scores(path, lineage.locate, settings.recompute)
        if is_study:
            yield from check_study(settings.input)
    for text in lineage.missing:
        if is_study:  # a lone folder may well have been moved away from its inputs
            yield False, text
        else:
            print(f"{'note':7}{text}")
    for text in _code_notes(everything):
        print(f"{'note':7}{text}")
    if corpora and not puzzles:
        print(f"{'note':7}Contamination was not checked: give puzzles=.")
    sound = {path.resolve() for path, (passed, _) in hashed.items() if passed}
    corpora, puzzles, traces = (
        [path for path in paths if path.resolve() in sound] for paths in (corpora, puzzles, traces)
    )
    for path in puzzles:
        domain = domains.of_problems(path)
        for other in (*puzzles, *traces, *corpora):
            if (name := _domain_name(other)) != domain.name:
                raise UserError(f"{other} holds {name}, and cannot be checked against {path}.")
        yield from domain.find_leaks(path, puzzles, traces, corpora)


def _domain_name(path: Path) -> str:
    is_traces = kind_of(path) == "traces"
    return read_result(path)["domain"] if is_traces else domains.of_data(path).name


def _code_notes(folders: list[Path]) -> Iterator[str]:
    """Files that match their hashes may still have been made by code that has since changed."""
    made_by: dict[str, list[Path]] = defaultdict(list)
    for path in folders:
        if kind_of(path) in SUMMARIES:  # these are redone whenever the code changes
            continue
        history = read_history(path)
        if len(history) > 1:
            yield f"{path} mixes code versions: {describe(history)}."
        for code in dict.fromkeys(span["code"] for span in history):
            made_by[code].append(path)
    if len(made_by) > 1:
        yield "Mixed code: several versions made these. A study's rerun_from= redoes them."
        for code, paths in made_by.items():
            yield f"  {code}: {len(paths)} of {len(folders)} folders, such as {paths[0]}"


def _finished_nodes(study: Path) -> list[Path]:
    nodes = [study / node["name"] for node in index.read_graph(study)["nodes"]]
    finished = [node for node in nodes if is_done(node)]
    if not finished:
        raise UserError(f"{study} has no finished node.")
    if len(finished) < len(nodes):
        print(f"{'note':7}{len(nodes) - len(finished)} unfinished nodes were not checked.")
    return finished


def _distinct(paths: list[Path]) -> list[Path]:
    first: dict[Path, Path] = {}
    return list(dict.fromkeys(first.setdefault(path.resolve(), path) for path in paths))


class _Lineage:
    """The folders that some folders were made from, found by digest or by their recorded path."""

    _FOLLOWED = ("init", "branch", "traces", "games", "puzzles", "exclude")

    def __init__(self, folders: list[Path]) -> None:
        self.missing: list[str] = []
        self._given = folders
        self._known = {read_manifest(path)["digest"]: path for path in folders}
        self._uses: list[tuple[str, Path]] = []
        queue = list(folders)
        for folder in queue:
            for key, digest, path in self._inputs(folder):
                if is_checkpoint(path) and digest_of(path) == digest:
                    self._known[digest] = path
                    if (run := run_of_checkpoint(path)) and is_done(run):
                        self._uses.append((key, run))
                        queue.append(run)
                    continue
                if digest not in self._known and _digest_at(path) == digest:
                    self._known[digest] = path
                    queue.append(path)
                if digest in self._known:
                    self._uses.append((key, self._known[digest]))
                else:
                    self.missing.append(f"{folder}: its {key}={path} is gone or has changed.")

    def locate(self, digest: str) -> Path | None:
        return self._known.get(digest)

    def of_kind(self, *kinds: str) -> list[Path]:
        return [path for path in self._given if kind_of(path) in kinds]

    def used_as(self, *keys: str) -> list[Path]:
        return [path for key, path in self._uses if key in keys]

    def _inputs(self, folder: Path) -> Iterator[tuple[str, str, Path]]:
        config = read_config(folder)
        for key, digests in read_manifest(folder)["inputs"].items():
            if key in self._FOLLOWED and digests:
                for digest, path in zip(as_list(digests), as_list(config[key]), strict=True):
                    yield key, digest, _present_place(folder, key, Path(path), digest)


def _present_place(folder: Path, key: str, recorded: Path, digest: str) -> Path:
    """An input may have been moved along with its folder."""
    try:
        return locate_input(folder, key, recorded, digest)
    except UserError:
        return recorded


def _digest_at(path: Path) -> str | None:
    return read_manifest(path).get("digest") if kind_of(path) and is_done(path) else None


def _check_files(path: Path) -> Finding:
    manifest = read_manifest(path)
    hashes = manifest["files"]
    bad = [
        name
        for name, expected in tqdm(hashes.items(), "Hashing", leave=False, disable=None)
        if not (path / name).is_file() or files.sha256_of_file(path / name) != expected
    ]
    if files.sha256_of_json([manifest["kind"], hashes]) != manifest["digest"]:
        bad.append("manifest.json")
    if bad:
        return False, f"{path}: missing or changed: {', '.join(bad)}"
    return True, f"{path}: {len(hashes)} files match their hashes"
