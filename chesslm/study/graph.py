"""From a study's settings to its graph of commands.

problems -> corpus -> trunk ... -> pretrain -> sft -> rl -> eval -> fit, report
                   -> proposer -> traces ------^
"""

import fnmatch
from pathlib import Path

from chesslm.store import index
from chesslm.store.contract import GRAPH, SUMMARIES, is_done, read_config
from chesslm.store.index import MAIN_ARM, StoredGraph, StoredRun
from chesslm.store.migrate import FORMAT_VERSION
from chesslm.study.changes import POST_TRAINING, PRETRAINING, TRUNK
from chesslm.study.data_nodes import DataNodes
from chesslm.study.grid import PlannedRun, list_runs, usual_name
from chesslm.study.node import Node, Nodes
from chesslm.study.settings import StudySettings
from chesslm.study.stage_nodes import StageNodes
from chesslm.tasks import domains
from chesslm.utils.errors import UserError
from chesslm.utils.files import sha256_of_json


class Graph:
    def __init__(self, settings: StudySettings) -> None:
        self.settings, self.out = settings, settings.out.absolute()
        self.nodes = Nodes(self.out, settings.reuse, settings.rerun_from)
        self.domain = domains.get(settings.task)
        self.data = (self.domain.data_nodes or DataNodes)(self.domain, settings, self.nodes)
        if settings.primary not in self.data.sources():
            known = ", ".join(self.data.sources())
            raise UserError(
                f"primary={settings.primary}, but the study's puzzles come from {known}."
            )
        if (source := settings.eval["source"]) not in (None, settings.primary):
            raise UserError(f"primary={settings.primary}, but eval.source={source} leaves it out.")
        self.stages = StageNodes(settings, self.nodes, self.data)
        self.usual_variant = usual_name(settings, *PRETRAINING)
        self.usual_arm = usual_name(settings, *POST_TRAINING) or MAIN_ARM
        stored = index.read_graph(self.out)["runs"] if (self.out / GRAPH).is_file() else []
        self._stored_runs = {run["nodes"]["rl"]: run for run in stored}
        runs: dict[str, StoredRun] = {}
        for run in map(self._run, list_runs(settings)):
            runs.setdefault(run["run"], run)
        self.runs = list(runs.values())
        for analysis, pattern in settings.analyses.items():
            self._analyse(analysis, pattern)
        for command in SUMMARIES:
            after = [*self.nodes]
            node = self.nodes.add(command, command, {}, input=self.out, margin=settings.margin)
            node.after.extend(after)

    def to_json(self) -> StoredGraph:
        return {
            "format_version": FORMAT_VERSION,
            "primary": self.settings.primary,
            "runs": self.runs,
            "nodes": [node.to_json() for node in self.nodes.values()],
        }

    def _run(self, run: PlannedRun) -> StoredRun:
        split, rl = self.settings.split, self.stages.rl(run)
        scores = self.nodes.add(
            # The name holds the steps and the split, since both may change as a study goes on.
            f"eval/{rl.name.removeprefix('rl/')}-{rl.settings.steps}-{split}",
            "eval",
            self.settings.eval,
            run.size,
            init=rl,
            puzzles=self.data.problems,
            split=split,
            step="all",
        )
        pretrained, sft = self.stages.pretrained(run), self.stages.sft(run)
        nodes = {"pretrain": pretrained, "sft": sft, "rl": rl, "eval": scores}
        return {
            "run": run.full_title,
            "trunk": run.name("", *TRUNK),
            "seed": run.seed,
            "variant": run.title(*PRETRAINING) or self.usual_variant,
            "arm": run.title(*POST_TRAINING) or self.usual_arm,
            # A probe tests a law that was fitted without it.
            "probe": run.is_extra and not run.label(*POST_TRAINING),
            "nodes": {stage: node.name for stage, node in nodes.items() if node},
            "last_eval": self._last_eval(rl, scores),
        }

    def _last_eval(self, rl: Node, scores: Node) -> str | None:
        """While a finished run trains further, the scores that it had are still the study's."""
        before = self._stored_runs.get(rl.name)
        name = before and index.scores_of(self.out, before)
        is_usable = name and name != scores.name and name.endswith(f"-{self.settings.split}")
        return name if is_usable and not is_done(self.out / scores.name) else None

    def _analyse(self, analysis: str, pattern: str) -> None:
        """A node for each run that matches. Some set it against its model's other arms."""
        chosen = [run for run in self.runs if fnmatch.fnmatchcase(run["run"], pattern)]
        if not chosen:
            example = self.runs[-1]["run"]
            raise UserError(f"analyses.{analysis}={pattern} matches no run, such as {example}.")
        for run in chosen:
            rl, split = self.nodes[run["nodes"]["rl"]], self.settings.split
            others = [
                self.nodes[other["nodes"]["rl"]]
                for other in self.runs
                if other["nodes"]["pretrain"] == run["nodes"]["pretrain"] and other is not run
            ]
            built_in = self.domain.analyses.get(analysis)
            others = others if built_in and built_in.takes_compare else []
            parts = [analysis.replace(":", "."), run["run"], rl.settings.steps, split]
            node = self.nodes.add(
                self._with_others(f"analyze/{'-'.join(map(str, parts))}", others),
                "analyze",
                self.settings.analyze,
                rl.size,
                analysis=analysis,
                init=rl,
                compare=others,
                puzzles=self.data.problems,
                split=split,
            )
            domains.check_analysis(node.settings)

    def _with_others(self, name: str, others: list[Node]) -> str:
        """An analysis against other models is another node."""
        name += f"-vs{len(others)}" if others else ""
        names, begun = [Path(node.name).name for node in others], self.nodes.begun(name)
        if begun and [Path(path).name for path in read_config(begun)["compare"]] != names:
            return f"{name}-{sha256_of_json(names)[:6]}"
        return name
