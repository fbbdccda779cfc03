"""The report's wandb run. It starts once the page is written, and nothing in it can fail that."""

import logging
from typing import Any

from chesslm.report.contents import Contents
from chesslm.report.interactive import to_plotly
from chesslm.report.plots import LOSS
from chesslm.report.settings import ReportSettings
from chesslm.store.tracking import Tracker, as_table

logger = logging.getLogger(__name__)


def log(settings: ReportSettings, contents: Contents) -> None:
    result = contents.result
    if "verdict" not in result:  # a single run has sent its own curves
        return
    group = settings.wandb_group or settings.input[0].resolve().name
    settings = settings.model_copy(update={"wandb_group": group})
    summary = {key: result[key] for key in ("verdict", "spearman", "held_out_rmse", "labels")}
    summary |= {name: question["answer"] for name, question in result["questions"].items()}
    try:
        with Tracker("report", settings, {"labels": contents.labels}) as tracker:
            if tracker.is_enabled:
                tracker.log({"step": 0} | summary | _media(contents))
    except Exception as error:
        logger.warning("wandb failed (%s); the report is complete without it.", error)


def _media(contents: Contents) -> dict[str, Any]:
    import wandb
    from plotly import graph_objects

    return {"runs": as_table(contents.checkpoints)} | {
        f"plots/{figure.name}": wandb.Plotly(graph_objects.Figure(to_plotly(figure)))
        for figure in contents.figures
        if figure.x == LOSS or figure.name == "rl-flops"
    }
