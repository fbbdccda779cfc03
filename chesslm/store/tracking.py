"""A copy of the metrics in wandb. `metrics.jsonl` is the record: wandb never stops a run."""

import atexit
import json
import logging
import os
import queue
import shlex
import sys
import threading
from pathlib import Path
from typing import Any, Self

from chesslm.config.fields import TrackedSettings
from chesslm.store.contract import ROLLOUTS
from chesslm.utils import ranks
from chesslm.utils.errors import Interrupted

log = logging.getLogger(__name__)
_FINISH_SECONDS = 600  # wandb's own default would hold a GPU for as long as its service is down
_HURRIED_SECONDS = 20  # after a signal, a job must be gone before its time limit
_SAMPLES = "sample_rollouts"


class Tracker:
    """Talks to wandb from a thread of its own, so that a slow service delays no step."""

    def __init__(self, stage: str, settings: TrackedSettings, facts: dict[str, Any]) -> None:
        self.records: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self.mode = os.environ.get("WANDB_MODE") if settings.wandb == "auto" else settings.wandb
        self.arguments: dict[str, Any] = {
            "project": os.environ.get("WANDB_PROJECT", "chesslm"),
            "name": f"{stage}/{settings.out.resolve().name}",
            "dir": settings.out,
            "job_type": stage,
            "group": settings.wandb_group,
            "config": settings.model_dump(mode="json") | facts,
        }
        self.thread = threading.Thread(target=self._forward, daemon=True)
        self.is_enabled = self.mode != "disabled" and ranks.is_main()
        self.error: BaseException | None = None
        self.rollouts = settings.out / ROLLOUTS
        self.rollout_bytes_sent = self.rollouts.stat().st_size if self.rollouts.exists() else 0

    def __enter__(self) -> Self:
        if self.is_enabled:
            self.thread.start()
        return self

    def log(self, record: dict[str, Any]) -> None:
        if self.thread.is_alive():
            self.records.put(record | self._new_rollouts())

    def _new_rollouts(self) -> dict[str, Any]:
        """Those that RL has saved since the last record, and so in this step."""
        if not self.rollouts.exists():
            return {}
        with self.rollouts.open("rb") as file:
            file.seek(self.rollout_bytes_sent)
            saved = [json.loads(line) for line in file]
            self.rollout_bytes_sent = file.tell()
        return {_SAMPLES: saved} if saved else {}

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self.thread.is_alive():
            return
        self.error = error
        self.records.put(None)
        self.thread.join(_HURRIED_SECONDS)
        if not self.thread.is_alive():
            return
        if isinstance(error, Interrupted):
            log.warning("Not waiting for wandb. %s", self._how_to_sync())
            atexit.register(self._exit_without_wandb, error.exit_code)
        else:
            log.info("Waiting for wandb. WANDB_MODE=offline would avoid this.")
            self.thread.join(2 * _FINISH_SECONDS)

    def _exit_without_wandb(self, exit_code: int) -> None:
        """Runs before wandb's own exit hook, which would wait for the upload."""
        if self.thread.is_alive():
            sys.stdout.flush()
            os._exit(exit_code)

    def _forward(self) -> None:
        os.environ.setdefault("WANDB_FINISH_TIMEOUT", str(_FINISH_SECONDS))
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # offline means offline
        os.environ.setdefault("WANDB_SILENT", "true")  # or a login waits to learn the user's name
        try:
            run = self._start_run()
            run.define_metric("*", step_metric="step")
            for record in iter(self.records.get, None):
                _send(run, record)
            if isinstance(self.error, Interrupted):
                run.mark_preempting()  # or a requeue would show as a failure
            run.finish(int(self.error is not None))
        except TimeoutError:
            log.warning("wandb's upload ran out of time. %s", self._how_to_sync())
        except Exception as error:
            log.warning("wandb failed (%s); the metrics are still in metrics.jsonl.", error)

    def _start_run(self) -> Any:
        import wandb

        def start(mode: Any) -> Any:
            quiet = wandb.Settings(console="off", disable_git=True, finish_timeout_raises=True)
            return wandb.init(**self.arguments, mode=mode, settings=quiet, reinit="create_new")

        mode = self.mode or wandb.setup().settings.mode  # which `wandb offline` sets
        if mode in ("offline", "disabled"):
            return start(mode)
        try:
            # wandb.login() answers False beside a notebook's own run, without looking.
            has_own_run = wandb.run is not None and not wandb.run.offline
            if self.mode or has_own_run or wandb.login(prompt=False, verify=False):
                return start(mode)
            log.info("wandb is offline, as you are not logged in. %s", self._how_to_sync())
        except wandb.Error as error:
            log.warning("wandb goes on offline (%s). %s", error, self._how_to_sync())
        return start("offline")

    def _how_to_sync(self) -> str:
        folder = shlex.quote(str(Path(self.arguments["dir"]) / "wandb"))
        return f"To upload later: wandb sync {folder}/*run-*"


def _send(run: Any, record: dict[str, Any]) -> None:
    if rollouts := record.pop(_SAMPLES, None):
        try:
            run.log({_SAMPLES: as_table(rollouts)}, commit=False)
        except OSError as error:  # wandb stages a table in a folder of its own, which may be full
            log.warning("wandb took no table of rollouts (%s).", error)
    run.log(record)


def as_table(rows: list[dict[str, Any]]) -> Any:
    import wandb

    columns: list[Any] = list({key: None for row in rows for key in row})
    return wandb.Table(columns, [[row.get(key) for key in columns] for row in rows])
