"""A method runs with the same settings, however the command line names it."""

from pathlib import Path

import pytest

from harness import checked_run, refused
from rp2f.config.parser import Layer
from rp2f.storage.config_files import read_layer
from rp2f.training.run_config import configure

SMALL = "--config cifar100-small.yaml"


def settings(line):
    return checked_run(*line.split()).settings


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("si", f"{SMALL} --method SI"),
        ("si", f"{SMALL} --method=rp2f.methods.SI"),
        ("si", f"--method SI {SMALL}"),
        ("si", f"--config si.yaml {SMALL}"),
        ("rp2f-paper", f"--config rp2f-paper.yaml {SMALL}"),
        ("derpp", f"{SMALL} --method DER --method.label_weight 0.5"),
        ("mas", f"{SMALL} --method MUC --method.sides 0 --method.regulariser MAS"),
        ("lwf", f"{SMALL} --config si.yaml --method LwF"),
        ("clser", f"{SMALL} --config si.yaml --config clser.yaml"),
        ("rp2f", f"{SMALL} --config rp2f-paper.yaml --config rp2f.yaml"),
    ],
)
def test_it_is_the_shipped_file_after_the_protocol(file, line):
    assert settings(line) == settings(f"{SMALL} --config {file}.yaml")


@pytest.mark.parametrize(
    ("line", "weight"),
    [
        (f"{SMALL} --method SI", 5),
        (f"{SMALL} --method SI --method.weight 2", 2),
        (f"--config si.yaml --method.weight 2 {SMALL}", 2),
        (f'{SMALL} --method {{"class_path":"SI","init_args":{{"weight":2}}}}', 2),
        (f"--config own.yaml {SMALL}", 0.5),
    ],
)
def test_what_the_user_says_wins(line, weight):
    Path("own.yaml").write_text("method: {class_path: SI}")
    assert settings(line)["method"]["init_args"]["weight"] == weight


@pytest.mark.parametrize(
    ("line", "kind"),
    [("--config rp2f.yaml", "FusedAdapters"), ("--method RP2F", "RP2F"), ("", "FusedAdapters")],
)
def test_a_protocol_chooses_the_form_of_rp2f_unless_its_class_is_named(line, kind):
    chosen = settings(f"--config folders.yaml --backbone ResNet {line}")["method"]
    assert chosen["class_path"] == f"rp2f.methods.{kind}"


def test_a_seed_for_the_order_of_listed_tasks_is_refused():
    listed = ["--data.tasks", "[[0, 1], [2, 3]]", "--data.class_order_seed", 1]
    assert "class_order_seed null" in refused("fit", "--config", "digits.yaml", *listed)


@pytest.mark.parametrize(
    ("line", "mirrored"),
    [
        ("--config folders.yaml --backbone ResNet", False),
        (f"{SMALL} --data.dataset folders", False),
        (f"{SMALL} --data.dataset folders --data.flip true", True),
        (SMALL, True),
    ],
)
def test_a_users_own_photos_are_mirrored_only_on_request(line, mirrored):
    checked = checked_run(*line.split())
    assert checked.settings["data"]["flip"] is checked.data.options.mirrors is mirrored


@pytest.mark.parametrize("mark", ["protocol: mine", "data: {dataset: cifar100}", "variant: mine"])
@pytest.mark.parametrize(
    "line",
    [
        f"{SMALL} --config own.yaml",
        f"--config own.yaml {SMALL}",
        f"{SMALL} --config rp2f.yaml --config own.yaml",
    ],
)
def test_a_users_file_wins_over_the_recipe_whatever_else_it_holds(mark, line):
    Path("own.yaml").write_text(f"{mark}\noptimizer: {{lr: 0.01}}\nmethod.order: epoch")
    found = settings(line)
    assert (found["optimizer"]["lr"], found["method"]["init_args"]["order"]) == (0.01, "epoch")
    assert found["optimizer"]["muon"] == 1.2


@pytest.mark.parametrize("optimizer", ["{lr: 0.01}", "{class_path: AdamW, init_args: {lr: 0.01}}"])
def test_a_users_own_protocol_wins_over_the_recipe(optimizer):
    own = f"data: {{dataset: digits}}\ntrainer: {{max_epochs: 1}}\noptimizer: {optimizer}"
    Path("own.yaml").write_text(own)
    found = settings("--config own.yaml --recipe muon")
    assert found["optimizer"].get("init_args", found["optimizer"])["lr"] == 0.01
    assert found["data"]["train_crop"] == 0.75


def test_a_flag_wins_over_the_protocol_and_what_is_tuned_also_when_it_comes_first():
    found = settings(f"--optimizer.lr 0.01 --readout.task_statistics false {SMALL} -c oewc.yaml")
    assert (found["optimizer"]["lr"], found["readout"]["task_statistics"]) == (0.01, False)


def test_a_flag_wins_over_a_file_that_follows_it():
    Path("own.yaml").write_text("optimizer: {lr: 0.3, momentum: 0.2}")
    found = settings(f"{SMALL} --optimizer.lr 0.01 --config own.yaml")["optimizer"]
    assert (found["lr"], found["momentum"]) == (0.01, 0.2)


@pytest.mark.parametrize(
    ("keywords", "line"),
    [
        ({"method": "SI"}, "--method SI"),
        ({"method": {"class_path": "SI", "init_args": {"weight": 2}}}, "-c si --method.weight 2"),
        ({"method": "OnlineEWC", "optimizer": "AdamW"}, "-c oewc --optimizer AdamW"),
        ({"data": {"tasks": 5}, "optimizer.lr": 0.2}, "--data.tasks 5 --optimizer.lr 0.2"),
    ],
)
def test_pythons_keywords_mean_what_flags_do(keywords, line):
    layers = [read_layer("cifar100-small.yaml"), Layer(keywords)]
    assert configure(layers).settings == settings(f"{SMALL} {line}")


@pytest.mark.parametrize(("text", "limit"), [("1", 1), ("12", 12), ("0.5", 0.5), ("1.0", 1.0)])
def test_a_limit_of_batches_is_a_count_or_a_share_as_it_is_typed(text, limit):
    found = settings(f"{SMALL} --trainer.limit_train_batches {text}")["trainer"]
    assert repr(found["limit_train_batches"]) == repr(limit)
