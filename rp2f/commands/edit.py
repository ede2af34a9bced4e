"""`rp2f edit`: rename, combine or remove classes."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from rp2f.commands.derived import Derived
from rp2f.data.catalogue import Edit as Change
from rp2f.errors import InputError
from rp2f.model.updating import edit, require_changeable


class _InOrder(Action):
    """All edits go into one list."""

    def __call__(self, _: ArgumentParser, found: Namespace, names: Any, flag: Any = None) -> None:
        if flag == "--rename" and names[0] == names[1]:
            raise InputError(f"--rename needs two different names, not {names[0]!r} twice.")
        found.edits = [*found.edits, Change(names[0], None if flag == "--remove" else names[-1])]


class Edit(Derived):
    def add_arguments(self, parser: ArgumentParser) -> None:
        help = "A checkpoint, or a run's folder. It is left as it is."
        parser.add_argument("--ckpt_path", required=True, metavar="MODEL", help=help)
        for flag, names, help in (
            ("--rename", ("OLD", "NEW"), "Rename a class. If NEW exists, the two are combined."),
            ("--remove", ("NAME",), "Remove a class."),
            ("--forget", ("NAME",), "Learn photos under this name again, despite an earlier edit."),
        ):
            options: dict[str, Any] = {"dest": "edits", "default": [], "action": _InOrder}
            parser.add_argument(flag, nargs=len(names), metavar=names, help=help, **options)

    def execute(self) -> None:
        if not self.config.edits:
            raise InputError("Pass --rename OLD NEW, --remove NAME or --forget NAME.")
        saved, model = self.open(self.config.ckpt_path)
        require_changeable(model, saved.checkpoint.path)
        self.write(model, [saved], edit(model, self.config.edits))
