from pathlib import Path

import pytest

from harness import rp2f
from rp2f.cli.fit import RunCLI


def assert_refused(outcome, words):
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert outcome.err.count("\n") == 1
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--config finetun.yaml", "finetun.yaml. Did you mean finetune.yaml?"),
        ("--data.taks 3", "data.taks. Did you mean data.tasks?"),
        ("--method.prior_wieght 1", "Unknown option method.prior_wieght"),
        (
            "--method.order sideways",
            "method.order cannot be 'sideways'. Expected: task, epoch, batch.",
        ),
        ("--method Nothing", "no class Nothing"),
        ("--method.importance.floor -1", "method.importance.floor must be at least 0"),
        ("--method MUC", "method.regulariser is needed"),
        ("--config muc-mas --method.sides -1", "method.sides must be at least 0"),
        ("--config mas --method.regulariser.weight -1", "method.regulariser.weight must be"),
        ("--config mas --method.regulariser.wieght 1", "Unknown option method.regulariser.wieght"),
        ("--config mas --method.exemplars.budget 9", "some of the 10 classes without an image"),
        ("--config mas --method.exemplars.budget 99999999", "can be 11,184,810 at most"),
        ("--data.tasks 0", "data.tasks must be at least 1"),
        ("--data.tasks 6", "at least two classes"),
        ("--data.batch_size many", "data.batch_size cannot be 'many'"),
        ("--data.validation 1", "data.validation must be below 1"),
        ("--data.batch_size 3 --trainer.devices 2 --trainer.accelerator cpu", "two images"),
        ("--backbone.depth 11", "backbone.depth"),
        ("--optimizer.lr .nan", "optimizer.lr must be a finite number"),
        ("--optimizer.lr 1e300", "optimizer.lr must be a finite number"),
        ("--trainer.logger CSVLogger", "trainer.logger.save_dir is needed"),
        ("--seed_everything -1", "seed_everything"),
        ("--stop_after_task 6", "stop_after_task must be at most 5"),
        ("--format 3", "format 3"),
        ("--method.solve_head false", "Did you mean readout.solve_head?"),
        ("--readout.l2 0", "readout.l2 must be above 0"),
        ("--readout.grids [2,99]", "readout.grids must be at most 8"),
        ("--readouts []", "readouts must list native, fitted, oracle"),
        ("--readouts [fitted,fitted]", "each once"),
        ("--config dcpoc --method.inner_radius 1", "method.outer_radius must be at least 1"),
        ("--config pass --method.lr 0", "method.lr must be above 0"),
        ("--optimizer.decay_at [2]", "optimizer.decay_at must be at most 1"),
        ("--trainer.max_epochs 0", "trainer.max_epochs"),
        ("--trainer.max_steps 5", "trainer.max_steps has no meaning here"),
        ("--trainer.fast_dev_run true", "trainer.fast_dev_run has no meaning here"),
        ("--trainer.limit_train_batches 0.01", "trainer.limit_train_batches"),
        ("--trainer.precision bf16-true", "trainer.precision"),
        ("--trainer.strategy ddp_spawn", "trainer.strategy"),
        ("--trainer.devices 0", "devices"),
        ("--trainer.callbacks ModelCheckpoint", "trainer.callbacks"),
        ("--trainer.callbacks TQDMProgressBar", "trainer.callbacks"),
    ],
)
def test_bad_options(options, words):
    assert_refused(rp2f("fit", "--config", "digits.yaml", *options.split()), words)


def test_no_protocol():
    assert_refused(rp2f("fit", "--config", "finetune.yaml"), "Start with a protocol")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"data:\n  taks: 3\n", "data.taks"),
        (b"data:\n\ttasks: 3\n", "mine.yaml, line 2 is not valid YAML"),
        (b"data: {tasks: 2}\ndata: {flip: true}\n", "mine.yaml, line 2: data is set twice"),
        (b"- tasks\n", "mine.yaml should hold"),
        (b"tuned: {mass: {sides: 1}}\n", "the keys under tuned must be among"),
        (b"data:\n  root: {{ root }}\n", "mine.yaml, line 2 is not valid YAML"),
        (b"data: 3\n", "data"),
        (b"data: &itself {tasks: *itself}\n", "is not valid YAML"),
        (b"data:\n  tasks:\n", "data.tasks"),
        (b"method:\n  init_args:\n    prior_weight:\n", "method.prior_weight"),
        (b"method: finetune\n", "method"),
        (b"method:\n", "method"),
        (b"optimizer:\n  lr: 0,05\n", "optimizer.lr cannot be '0,05'"),
        ("data: {tasks: 2}".encode("utf-16"), "mine.yaml is not UTF-8"),
        pytest.param(b"#" * (2**20 + 1), "over 1 MiB", id="large"),
    ],
)
def test_bad_files(content, words):
    Path("mine.yaml").write_bytes(content)
    assert_refused(rp2f("fit", "--config", "digits.yaml", "--config", "mine.yaml"), words)


@pytest.mark.parametrize(
    ("content", "rate"),
    [(b"\xef\xbb\xbfoptimizer:\r\n    lr: 1e-2  # lower\r\n", 0.01), (b"# nothing yet\n", 0.3)],
)
def test_a_local_file_as_people_save_it_wins_over_the_shipped_one(content, rate):
    Path("finetune.yaml").write_bytes(content)
    config = RunCLI(["--config", "digits.yaml", "--config", "finetune.yaml"]).config
    assert (config.optimizer.init_args.lr, config.method.class_path) == (rate, "rp2f.methods.RP2F")


def test_missing_images():
    Path("half/train").mkdir(parents=True)
    assert_refused(rp2f("fit", "--config", "cifar100.yaml", "--data.root", "half"), "half/train")


def test_a_users_own_config_is_not_overwritten():
    Path("config.yaml").write_text("data: {tasks: 2}\n")
    outcome = rp2f("fit", "--config", "digits.yaml", "--config", "config.yaml", "--run_dir", ".")
    assert_refused(outcome, "config.yaml would be overwritten")
    assert Path("config.yaml").read_text() == "data: {tasks: 2}\n"


def test_nor_is_a_file_that_is_named_like_a_runs_places():
    Path("places.json").write_text("[]")
    outcome = rp2f("fit", "--config", "digits.yaml", "--run_dir", ".")
    assert_refused(outcome, "places.json would be overwritten")


def test_help_gives_an_options_range_in_plain_words(capsys):
    for line in ("--help", "--method.help LwF"):
        with pytest.raises(SystemExit):
            RunCLI(line.split())
    text = " ".join(capsys.readouterr().out.split())
    assert "(type: int, at least 1, default: 128)" in text
    assert "(type: float, above 0, default: 2.0)" in text
    assert "Annotated" not in text
