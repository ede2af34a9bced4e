"""`rp2f fit`, `learn` and `rescore`: the commands that take a run's options."""

from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningCLI

from rp2f.cli import COMMANDS
from rp2f.cli.arguments import PlainParser, read_configs
from rp2f.config.parser import Layer, add_trust_argument
from rp2f.errors import InputError
from rp2f.results.summary import summary
from rp2f.storage.stored_run import StoredRun
from rp2f.training import announce
from rp2f.training.fitting import complete_run
from rp2f.training.inheritance import inherited
from rp2f.training.rescoring import rescore
from rp2f.training.resolution import resolve
from rp2f.training.run_config import RunConfig, require_trusted, run_parser


class RunCLI(LightningCLI):
    """The LightningCLI of `fit` and `learn`. It parses the command line into a `run_config`.

    There is no one LightningModule or Trainer to instantiate, as each phase of a task gets its own.
    """

    parent: StoredRun | None = None

    def __init__(self, args: list[str], *, learns: bool = False) -> None:
        self.learns = learns
        super().__init__(
            args=args, run=False, save_config_callback=None, load_from_checkpoint_support=False
        )

    def setup_parser(self, *args: Any) -> None:
        self.parser = run_parser(learns=self.learns)
        self.parser.description = COMMANDS["learn" if self.learns else "fit"]

    def parse_arguments(self, parser: Any, args: Any) -> None:
        """The parent is opened before the other options are parsed, as it gives their defaults."""
        early = PlainParser(add_help=False)
        early.add_argument("--print_config", nargs="?", const="")
        if self.learns:
            early.add_argument("--ckpt_path")
            add_trust_argument(early)
        found, rest = early.parse_known_args(args)
        (layers, flags), defaults = read_configs(rest), None
        if self.learns:
            paths = [found.ckpt_path, *(x.settings.get("ckpt_path") for x in reversed(layers))]
            defaults = {"data": {"dataset": "folders"}}
            if path := next(filter(None, paths), None):
                self.parent = StoredRun.read(str(path))
                require_trusted(defaults := inherited(self.parent), found.trust, Path(str(path)))
                layers.append(Layer({"ckpt_path": path}))
        self.config = resolve(parser, layers, flags, defaults)
        if found.print_config is not None:
            parser.parse_args([f"--print_config={found.print_config}"], self.config)

    def _set_seed(self) -> None:
        """A run derives its randomness from the seed afresh in every epoch."""

    def instantiate_classes(self) -> None:
        if self.learns and not self.parent:
            raise InputError("ckpt_path is needed: the model to start from.")
        self.run_config = RunConfig.of(self.config, self.parent)


def fit_command(args: list[str], *, learns: bool = False) -> None:
    if (run := complete_run(RunCLI(args, learns=learns).run_config)).leads:
        announce.end(run)


def learn_command(args: list[str]) -> None:
    fit_command(args, learns=True)


def rescore_command(args: list[str]) -> None:
    parser = PlainParser("rescore", usage="%(prog)s RUN --readouts LIST --run_dir DIR [options]")
    more = "--readout.*, --data.root, --variant, --feature_cache and --trainer.accelerator"
    parser.epilog = f"It also takes fit's {more}."
    add = parser.add_argument
    add("run", metavar="RUN", help="The folder of a run of `fit --keep_tasks true`.")
    add("--readouts", required=True, metavar="LIST", help="Such as '[fitted, oracle]'.")
    add("--run_dir", required=True, metavar="DIR", help="A new folder for results.json.")
    add_trust_argument(parser)
    options, rest = parser.parse_known_args(args)
    layers, flags = read_configs(rest)
    layers.append(Layer({"readouts": options.readouts}))
    run = rescore(StoredRun.read(options.run), options.run_dir, layers, flags, options.trust)
    print(f"\n{summary(run.record)}\n\nResults: {run.folder.results}")
