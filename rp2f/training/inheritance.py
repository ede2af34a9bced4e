"""What `learn` takes over from the model that it starts from, and what it may not change."""

from dataclasses import replace

from rp2f.config.declaration import IMMUTABLE, LOCAL, PRIVATE
from rp2f.config.settings import Settings, differences, each_setting, is_stored_with_model, selected
from rp2f.data.unrelated import DOWNLOADS, needs_download
from rp2f.errors import InputError
from rp2f.model.updating import require_changeable
from rp2f.results.metrics import Row
from rp2f.results.record import EVALUATIONS, Record
from rp2f.storage.schema import RunState
from rp2f.storage.stored_run import StoredRun
from rp2f.training.folder import RunFolder

_MOST_ROWS = 20


def inherited(parent: StoredRun) -> Settings:
    """Return `learn`'s defaults. They name no place to write and no class but the model's own."""
    files = [
        each
        for each in each_setting(parent.settings)
        if each.role & (PRIVATE | LOCAL) == PRIVATE and isinstance(each.value, str)
    ]
    settings = selected(parent.checkpoint.model.settings, is_stored_with_model, *files)
    data = settings["data"] | {"dataset": "folders", "tasks": 1}
    if needs_download(data.get("unrelated"), DOWNLOADS):  # a checkpoint must not start a download
        del data["unrelated"]
    return settings | {"data": data}


def require_extensible(parent: StoredRun, settings: Settings, run_dir: str | None) -> None:
    """Refuse settings with which the parent cannot learn more."""
    checkpoint = parent.checkpoint
    require_changeable(checkpoint.model, checkpoint.path)
    if (scenario := settings["data"]["scenario"]) != "classes":
        raise InputError(f"data.scenario {scenario} is for fit. learn takes photos of any kind.")
    if settings["keep_tasks"]:
        raise InputError("keep_tasks is for fit, as rescoring needs every task's images.")
    own = RunFolder(run_dir or "runs").checkpoint
    if own.resolve() == checkpoint.path.resolve():
        raise InputError(f"{checkpoint.path} would be overwritten. Choose another --run_dir.")
    both = (inherited(parent), settings)
    refused = [
        *differences(*(selected(s, lambda each: IMMUTABLE in each.role) for s in both)).values()
    ]
    was, now = checkpoint.model.preprocessing.bits, settings["data"]["bit_depth"]
    if was and now and was != now:
        refused.append(f"  data.bit_depth: was {was}, now {now}")
    if refused:
        raise InputError("\n".join(["These cannot change in a trained model:", *refused]))


def state_after(parent: StoredRun, blank: Record, tasks: list[list[str]]) -> RunState:
    """Return the state from which `learn` starts, for a model that already has these `tasks`.

    The parent's accuracy rows are carried on if they are of the same split and classes. From 20
    tasks on only the last row is, since the matrices would grow faster than the model.
    """
    old, learnt = parent.checkpoint.run, parent.checkpoint.model.learnt
    alike = old and (old.record.split, old.record.scenario) == (blank.split, "classes")
    if old and alike and old.record.tasks[:learnt] == tasks[:learnt]:
        was = old.record
        blank = replace(blank, readouts=was.readouts, scored=was.scored, top5=was.top5)
    else:
        for task in range(1 if learnt < _MOST_ROWS else learnt, learnt + 1):
            rows: dict[str, Row] = {key: [None] * task for key in EVALUATIONS}
            blank.add_row(dict.fromkeys(blank.readouts, rows), [0] * task)
    if learnt >= _MOST_ROWS:
        blank.keep_rows(slice(-1, None))
    if old:
        blank.analyses = old.record.analyses
        blank.releases, blank.revisions = old.record.releases, old.record.revisions
    return RunState(blank, lesson=len(tasks), step=old.step if old else 0)
