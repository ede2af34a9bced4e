"""Whether a stored run is still the one that a command describes."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from rp2f.console import note
from rp2f.data.module import TaskData
from rp2f.data.sources.unrelated import fingerprint
from rp2f.errors import InputError
from rp2f.results.inputs import Inputs
from rp2f.results.record import Record
from rp2f.training.folder import Saved
from rp2f.training.provenance import changed_inputs


def changes_since(
    saved: Saved, settings: dict[str, Any], inputs: Inputs, data: TaskData | None
) -> list[str]:
    """A line for each input that differs. `data` has read its images, or is None."""
    state = saved.state
    changes = changed_inputs(state.record, settings, inputs)
    if data is None:
        return changes
    held, held_now = ([o.held_out for o in own.origins if o.held_out] for own in (saved, data))
    was = (state.record.tasks, saved.checkpoint.model.preprocessing, held)
    if (data.scored_tasks, data.preprocessing, held_now) != was:
        changes.append(f"  data.root: {data.root} holds other classes or images")
    if data.unrelated and fingerprint(data.unrelated) != state.record.unrelated:
        changes.append(f"  data.unrelated: {data.options.unrelated} holds other images")
    if not changes and state.record.inputs is None and data.dataset == "folders":
        note("rp2f 0.1 recorded too little to be sure that the images are still the same.")
    return changes


def remaining_images(
    data: TaskData, read: Callable[[], None], record: Record | None = None
) -> TaskData | None:
    """`data` after `read`, or None if the images are gone, as those of a complete run may be.

    A folder must exist if it is not the one that the run's `record` names.
    """
    was = record.config["data"] if record else {}
    data.reader.may_download = False
    try:
        read()
    except InputError:
        moved = data.dataset == "folders" and was.get("root", str(data.root)) != str(data.root)
        if moved or data.is_there:
            raise
        note(f"The images are not in {data.root}, and so were not compared with the run's.")
        return None
    if record and record.unrelated:
        with (
            suppress(InputError)
            if was.get("unrelated") == data.options.unrelated
            else nullcontext()
        ):
            data.read_unrelated()
    return data
