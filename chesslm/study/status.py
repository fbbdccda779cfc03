"""`chesslm status`: a line for each node of a study, or for one folder."""

from chesslm.store.contract import read_manifest
from chesslm.store.node_states import folder_state, study_state
from chesslm.study.settings import StatusSettings


def status(settings: StatusSettings) -> None:
    path = settings.input
    if read_manifest(path)["kind"] != "study":
        state = folder_state(path.parent, path.name)
        print(state.word, state.details)
        return
    study = study_state(path)
    width = max(map(len, study.nodes))
    for name, state in study.nodes.items():
        print(f"{state.word:8} {name:{width}}  {state.details}".rstrip())
    print(", ".join(f"{count} {word}" for word, count in study.counts().items()))
    for remark in study.remarks:
        print(remark)
