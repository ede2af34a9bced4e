"""What `learn` takes over from the model that it starts from, and what it may not change."""

from dataclasses import replace
from pathlib import Path

from rp2f.data.sources.unrelated import DOWNLOADS, needs_download
from rp2f.errors import InputError
from rp2f.formats.schema import RunState
from rp2f.model.updating import require_changeable
from rp2f.options.declaration import LASTING, LOCAL, PRIVATE
from rp2f.options.settings import Settings, differences, each_setting, selected, travels
from rp2f.results.record import SETTINGS, Record
from rp2f.results.scores import Row
from rp2f.training.folder import RunFolder, Saved
from rp2f.training.specification import Specification

_MOST_ROWS = 20


def inherited(parent: Saved) -> Settings:
    """The defaults. None names a place to write, or a class beyond the model's own."""
    files = [
        each
        for each in each_setting(parent.settings)
        if each.role & (PRIVATE | LOCAL) == PRIVATE and isinstance(each.value, str)
    ]
    settings = selected(parent.checkpoint.model.settings, travels, *files)
    data = settings["data"] | {"dataset": "folders", "tasks": 1}
    if needs_download(data.get("unrelated"), DOWNLOADS):  # which is the user's to ask for
        del data["unrelated"]
    return settings | {"data": data}


def require_extensible(specification: Specification) -> None:
    assert specification.parent and specification.before
    settings, checkpoint = specification.settings, specification.parent.checkpoint
    require_changeable(specification.before, checkpoint.path)
    if (scenario := settings["data"]["scenario"]) != "classes":
        raise InputError(f"data.scenario {scenario} is for fit. learn takes photos of any kind.")
    if settings["keep_tasks"]:
        raise InputError("keep_tasks is for fit, as rescoring needs every task's images.")
    own = RunFolder(Path(specification.run_dir or "runs").expanduser()).checkpoint
    if own.resolve() == checkpoint.path.resolve():
        raise InputError(f"{checkpoint.path} would be overwritten. Choose another --run_dir.")
    both = (inherited(specification.parent), settings)
    refused = [
        *differences(*(selected(s, lambda each: LASTING in each.role) for s in both)).values()
    ]
    was, now = checkpoint.model.preprocessing.bits, settings["data"]["bit_depth"]
    if was and now and was != now:
        refused.append(f"  data.bit_depth: was {was}, now {now}")
    if refused:
        raise InputError("\n".join(["These cannot change in a trained model:", *refused]))


def state_after(parent: Saved, blank: Record, tasks: list[list[str]]) -> RunState:
    """For a model that has these `tasks` before its lessons.

    The old scores go on, if they are of the same split and classes. Past some tasks only the last
    row does, as the matrices would grow faster than the model.
    """
    old, learnt = parent.checkpoint.run, parent.checkpoint.model.learnt
    alike = old and (old.record.split, old.record.scenario) == (blank.split, "classes")
    if old and alike and old.record.tasks[:learnt] == tasks[:learnt]:
        was = old.record
        blank = replace(blank, readouts=was.readouts, scored=was.scored, top5=was.top5)
    else:
        for task in range(1 if learnt < _MOST_ROWS else learnt, learnt + 1):
            rows: dict[str, Row] = {key: [None] * task for key in SETTINGS}
            blank.add_row(dict.fromkeys(blank.readouts, rows), [0] * task)
    if learnt >= _MOST_ROWS:
        blank.keep_rows(slice(-1, None))
    if old:
        blank.analyses = old.record.analyses
        blank.releases, blank.revisions = old.record.releases, old.record.revisions
    return RunState(blank, lesson=len(tasks), step=old.step if old else 0)
