"""`rp2f rescore`: fit and score other read-outs on a run that kept its tasks."""

import json
from pathlib import Path

from jsonargparse import Namespace

from rp2f.commands.derived import PlainParser
from rp2f.commands.fit import Fit
from rp2f.errors import reported
from rp2f.model.trust import trusting
from rp2f.options.declaration import LOCAL
from rp2f.options.settings import Setting, selected
from rp2f.results.tables import summary
from rp2f.training.folder import RunFolder, Saved
from rp2f.training.rescoring import require_kept, rescore


class Rescore:
    def __init__(self, name: str, description: str, args: list[str]) -> None:
        parser = PlainParser(
            prog=f"rp2f {name}",
            usage="%(prog)s RUN --readouts LIST --run_dir DIR [options]",
            description=description,
            epilog="It also takes fit's --readout.*, --data.root, --variant, --feature_cache and "
            "--trainer.accelerator.",
            allow_abbrev=False,
        )
        add = parser.add_argument
        add("run", metavar="RUN", help="The folder of a run of `fit --keep_tasks true`.")
        add("--readouts", required=True, metavar="LIST", help="Such as '[fitted, oracle]'.")
        add("--run_dir", required=True, metavar="DIR", help="A new folder for results.json.")
        trust = "Let the run import this module, for a class of your own that it trained with."
        add("--trust", action="append", default=[], metavar="MODULE", help=trust)
        self.config, self.flags = parser.parse_known_args(args)

    def execute(self) -> None:
        options, saved = self.config, Saved.read(self.config.run)
        require_kept(saved)
        flags = [f"--readouts={options.readouts}", *self.flags]
        specification = _AsStored(saved, options.trust, flags).specification()
        folder = RunFolder(Path(options.run_dir).expanduser())
        record = rescore(saved, specification, folder)
        print(f"\n{summary(record)}\n\nResults: {folder.results}")


class _AsStored(Fit):
    """The options of `fit`, with a stored run's settings as their defaults."""

    def __init__(self, saved: Saved, trust: list[str], args: list[str]) -> None:
        self.saved, self.trust = saved, trust
        super().__init__("fit", "", args)

    def parse(self, args: list[str], defaults: tuple[str, ...] = ()) -> Namespace:
        stored = ("--config", json.dumps(selected(self.saved.settings, _is_inherited)))
        path = self.saved.checkpoint.path
        with reported(f"The settings of {path} are damaged"), trusting(self.trust, path):
            self.parser.parse_args([*stored])
        return super().parse(args, stored)


def _is_inherited(setting: Setting) -> bool:
    """The run's devices, callbacks, loggers and cache are not carried over."""
    return not (setting.path[0] in ("trainer", "feature_cache") and LOCAL in setting.role)
