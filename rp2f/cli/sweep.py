"""`rp2f sweep`: check a study, then run what is unfinished of it."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from jsonargparse import Namespace

from rp2f.cli.arguments import new_parser, parse
from rp2f.config.parser import Parser
from rp2f.errors import InputError, require_range
from rp2f.sweeps.runner import Sweep
from rp2f.sweeps.search import Search
from rp2f.sweeps.study import Study

STUDY_FORMAT = 1


class _SweepParser(Parser):
    """Keeps the flags that it does not know, for the parser of `fit`."""

    flags_for_fit: Sequence[str] = ()

    def _positional_optionals(self, cfg: Namespace, unk: list[str]) -> tuple[Namespace, list[str]]:
        self.flags_for_fit = unk
        return cfg, []


def sweep_command(args: list[str]) -> None:
    add = (parser := new_parser("sweep", _SweepParser)).add_argument
    add("--run_dir", type=str, required=True, help="The folder for all of the study's runs.")
    add("--format", type=int, default=STUDY_FORMAT, help="The study format's version.")
    add("--protocol", type=list[str] | str, required=True, help="A protocol file, or several.")
    add("--variants", type=dict, required=True, help="Each name's method file or settings.")
    add("--seeds", type=list[int] | int, default=[0], help="A list, such as [0,1,2].")
    add("--orders", type=list[int] | None, help="A data.class_order_seed for each seed.")
    add("--grid", type=dict | list[dict] | None, help="Values to try, for every variant.")
    parser.add_class_arguments(Search, "search")
    add("--settings", type=dict | None, help="Settings that all variants start from.")
    add("--jobs", type=int | None, help="Runs at once. Null is one for each GPU or core.")
    add("--slurm", type=dict | None, help="sbatch's options. Null runs on this machine.")
    parser.epilog = "Options of fit, such as --data.root or --trainer.max_epochs, go to every run."
    add("--seed_everything", type=int | None, help=argparse.SUPPRESS)
    options = parse(parser, args)
    assert isinstance(parser, _SweepParser)
    if options.format != STUDY_FORMAT:
        raise InputError(f"The study has format {options.format}; this rp2f reads {STUDY_FORMAT}.")
    if options.seed_everything is not None:
        raise InputError("A study's runs take their seeds from --seeds.")
    if options.jobs is not None:
        require_range("jobs", options.jobs, at_least=1)
    beside = [Path(file.absolute).parent for file in reversed(options.config or []) if file]
    search = Search(**options.search.as_dict())
    study = Study(
        options.protocol,
        options.variants,
        options.seeds,
        options.settings,
        parser.flags_for_fit,
        beside,
        options.orders,
        options.grid,
        search,
    )
    folder = Path(options.run_dir).expanduser()
    Sweep(study, folder, options.jobs, options.slurm).run()
    if not search.only:
        name = shlex.quote(str(folder))
        print(f"The study is complete. Next: rp2f report {name} --output {name}/report")
