"""A cluster's site file: what to ask Slurm for. `slurm/site.yaml` is an example."""

import math
import os
import re
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, ValidationError

from chesslm import stages
from chesslm.config.fields import Count, Natural, Settings
from chesslm.model.sizes import SIZES
from chesslm.study.node import Node
from chesslm.utils.errors import UserError

_CLUSTERS = re.compile(r"(?:^|\s)(?:--clusters?[= ]\s*|-M\s*)[\"']?([^\s\"']+)")
_CHOOSES_MACHINES = re.compile(r"--(constraint|prefer|nodelist|gres|gpu|\w+-per-gpu)|-[CGw]")


class Resources(Settings):
    partition: str | None = None
    account: str | None = None
    nodes: Count = 1
    gpus: Natural = 0  # on each node, one process each
    cpus: Count = 1  # for each process
    memory: str | None = None  # on each node
    time: str = "1:00:00"
    pack: Count = 1  # how many of a study's nodes share one job
    options: list[str] = Field(default_factory=list)  # further sbatch options
    gpu_options: list[str] = Field(default_factory=list)  # the same, if the job has a GPU

    @property
    def all_gpus(self) -> int:
        return self.nodes * self.gpus

    def limit_seconds(self) -> float:
        """`time`, in any of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
        match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", self.time)
        if not match:  # such as UNLIMITED
            return math.inf
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
        return 86400 * int(match[1] or 0) + seconds or math.inf

    def memory_bytes(self) -> float:
        """`memory`, which without a unit is in MiB. As in Slurm, 0 is all that a machine has."""
        match = re.fullmatch(r"(\d+)([KMGT]?)B?", (self.memory or "").upper())
        size = int(match[1]) * 1024 ** (1 + "KMGT".index(match[2] or "M")) if match else 0
        return size or math.inf


def _null_as_none(value: Any) -> Any:
    return None if value in ("", "null", "~") else value


class Site(Settings):
    setup: list[str] = Field(default_factory=list)
    max_jobs: Annotated[int, Field(ge=3)] = 500
    max_gpus: Annotated[Count | None, BeforeValidator(_null_as_none)] = None
    warning_seconds: Count = 120
    submit_host: str | None = None
    resources: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def resources_for(
        self, command: str, size: str | None, usable_gpus: float = math.inf
    ) -> Resources:
        """`default`, under the size's entry, the command's, and that of the two together."""
        names = ("default", size, command, f"{command}/{size}")
        layers = [self.resources.get(name or "", {}) for name in names]
        default = Resources(**layers[0])
        wanted = Resources(**{key: value for layer in layers for key, value in layer.items()})
        cap = self.max_gpus or math.inf
        gpus, nodes, options = min(wanted.gpus, usable_gpus, cap), wanted.nodes, wanted.options
        is_inherited = not any("options" in layer for layer in layers[1:])
        if gpus:
            nodes = nodes if nodes * gpus <= cap else int(cap // gpus)
            options = options + wanted.gpu_options
        elif default.gpus and is_inherited and wanted.partition != default.partition:
            # A partition of CPUs has none of the machines that `default` chooses among.
            options = [option for option in options if not _CHOOSES_MACHINES.match(option)]
        return wanted.model_copy(update={"nodes": nodes, "gpus": gpus, "options": options})

    def named_clusters(self) -> list[str]:
        entries = [Resources(**entry) for entry in self.resources.values()]
        options = [option for entry in entries for option in entry.options + entry.gpu_options]
        lists = [found for option in options for found in _CLUSTERS.findall(option)]
        return sorted({name for names in lists for name in names.split(",")})

    def cluster(self) -> str | None:
        """Where all of a study's jobs go. None is the default cluster."""
        return next(iter(self.named_clusters()), os.environ.get("SLURM_CLUSTERS"))


def read_site(path: Path | None) -> Site:
    if path is None or not path.exists():
        example = resources.files("chesslm.slurm") / "site.yaml"
        cause = f"No site file at {path}" if path else "launcher=slurm needs site="
        raise UserError(f"{cause}. Copy {example}, and edit it.")
    try:
        # Every value as text: YAML would read a time such as 4:00:00 as a number in base 60.
        site = Site.model_validate(yaml.load(path.read_bytes(), yaml.BaseLoader) or {})
        for name, entry in site.resources.items():
            if not set(name.split("/")) <= {"default", "driver", *stages.table(), *SIZES}:
                raise UserError(f"{path}: {name} is not a command, a size or command/size.")
            Resources(**entry)
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    clusters = site.named_clusters() or (site.cluster() or "").split(",")
    if len(clusters) > 1 or clusters == ["all"]:
        raise UserError(
            f"Name one cluster in {path}, not {', '.join(clusters)}: "
            "a study's jobs wait for each other, so they must share one."
        )
    return site


def resources_of(site: Site, node: Node) -> Resources:
    """A command that cannot share its work gets one process, whatever its entry says."""
    if not node.settings.uses_all_ranks:
        wanted = site.resources_for(node.command, node.size, usable_gpus=1 if node.size else 0)
        return wanted.model_copy(update={"nodes": 1})
    wanted = site.resources_for(node.command, node.size)
    if wanted.pack > 1 and wanted.nodes * max(1, wanted.gpus) > 1:
        raise UserError(f"{node.name}: the site packs it, so it must have one node and one GPU.")
    return wanted
