from pathlib import Path

import pytest
import torch

from harness import (
    CLASSES,
    assert_same_run,
    changed,
    curves,
    random_lesson,
    results,
    saved,
    snapshot,
    succeed,
    tiny_fit,
    write_folders,
)
from method_setups import change_of, first_logits
from rp2f.data.module import TaskDataModule
from rp2f.maths.losses import robustness_prior
from rp2f.methods import RP2F
from rp2f.methods.rp2f import FourSteps, Fusing
from rp2f.networks import ResNet

STEM = "stem.0.weight"


@pytest.fixture
def steps(monkeypatch):
    """Each call of one of the four steps, with the parameters that it changed."""
    calls = []

    def watch(owner, name):
        step = getattr(owner, name)

        def watched(self, *args, **more):
            method = self.method
            before = snapshot(method)
            step(self, *args, **more)
            moved = changed(before, method) & dict(method.named_parameters()).keys()
            owners = {n.rpartition(".")[0] if "heads" in n else n.partition(".")[0] for n in moved}
            calls.append((name, owners))

        monkeypatch.setattr(owner, name, watched)

    for name in ("extractor_step", "classifier_step"):
        watch(FourSteps, name)
    watch(Fusing, "hessian_step")
    watch(Fusing, "fusion_step")
    return calls


EXTRACTOR, HESSIAN = ("extractor_step", {"learner"}), ("hessian_step", set())
FUSION, CLASSIFIER = ("fusion_step", {"extractor"}), ("classifier_step", {"heads.tasks.1"})


@pytest.mark.parametrize(("share", "head_steps"), [(1, 3), (0.5, 2)])
def test_four_steps_each_change_only_their_own_part(images, tmp_path, steps, share, head_steps):
    succeed(*tiny_fit(images, tmp_path, "--stop_after_task", 2, "--method.head_share", share))
    assert steps == 2 * (3 * [EXTRACTOR] + [HESSIAN, FUSION] + head_steps * [CLASSIFIER])


def test_the_authors_order_fuses_every_batch_from_the_second_epoch(images, tmp_path, steps):
    succeed(*tiny_fit(images, tmp_path, "--stop_after_task", 2, "--config", "rp2f-paper.yaml"))
    first = 3 * [CLASSIFIER, ("fusion_step", set()), EXTRACTOR]
    assert steps == [*first, HESSIAN, *(3 * [CLASSIFIER, FUSION, EXTRACTOR]), HESSIAN]


def test_the_extractor_is_the_importance_weighted_mean_of_all_learners(images, tmp_path):
    learners, summed = [], [0]
    for task in (1, 2, 3):
        succeed(*tiny_fit(images, tmp_path, "--stop_after_task", task))
        state = saved(tmp_path)["state_dict"]
        learners.append(state[f"method.learner.{STEM}"].double())
        summed.append(state["method.old_importance.stem/0/weight"].double())
    expected = sum((summed[t + 1] - summed[t]) * learners[t] for t in range(3)) / summed[3]
    torch.testing.assert_close(state[f"method.extractor.{STEM}"], expected.float())
    assert not torch.allclose(learners[2], expected)


def test_the_prior_weight_is_rescaled_to_the_feature_width():
    method, lesson = RP2F(prior_weight=1e-5), random_lesson()
    method.build(ResNet(8, 32))
    method.add_task(2)
    batch = next(iter(lesson))
    weight = method.losses(batch, lesson)["prior"] / robustness_prior(method.learner(batch.images))
    assert weight.item() == pytest.approx(1.62e-4, rel=1e-3)


def test_the_fusion_holds_the_first_tasks_answers(images):
    on, off = (
        change_of(first_logits(images, 0), images, "rp2f", "--method.fusion", fusion)
        for fusion in ("true", "false")
    )
    assert on < 0.6 * off


def test_a_warm_head_is_trained_before_the_learner_meets_it(images, finished, tmp_path):
    succeed(*tiny_fit(images, tmp_path, "--method.warm_head", "false"))
    cold, warm = (dict(curves(run)["loss/cross_entropy"]) for run in (tmp_path, finished()))
    assert warm[6 + 3 + 1] < cold[6 + 1]  # the learner's first step on task 2


def test_without_fusion_the_extractor_is_the_learner(images, tmp_path, steps):
    succeed(*tiny_fit(images, tmp_path, "--method.fusion", "false"))
    state = saved(tmp_path)["state_dict"]
    assert torch.equal(state[f"method.extractor.{STEM}"], state[f"method.learner.{STEM}"])
    assert not steps
    assert results(tmp_path)["task_il"]["acc"] > 70


def test_the_paper_form_never_changes_an_old_head(images, finished, tmp_path):
    succeed(*tiny_fit(images, tmp_path, "--config", "rp2f-paper.yaml", "--stop_after_task", 1))
    early, late = saved(tmp_path)["state_dict"], saved(finished("rp2f-paper"))["state_dict"]
    assert torch.equal(early["method.heads.tasks.0.weight"], late["method.heads.tasks.0.weight"])
    assert not [name for name in late if name.startswith("readouts.")]


def test_identity_importance_gives_every_task_an_equal_share(images, tmp_path):
    succeed(*tiny_fit(images, tmp_path, "--method.importance.estimator", "identity"))
    shares = [share for _, share in curves(tmp_path)[f"fusion/{STEM}"]]
    assert shares == pytest.approx([1 / 2, 1 / 2, 1 / 3, 1 / 3])


def test_a_backbone_without_convolutions_or_batch_norm_learns(images, tmp_path):
    options = ["--backbone", "probes.Perceptron", "--method.importance.estimator", "fisher"]
    succeed(*tiny_fit(images, tmp_path, *options))
    assert results(tmp_path)["task_il"]["acc"] > 80


def test_learning_later_tasks_ignores_the_first_tasks_images(images, finished, monkeypatch):
    def teach(data, tasks, *more):
        old = data.training_images(range(tasks.start))
        old.source[old.rows] = 0
        return whole(data, tasks, *more)

    expected, whole = finished(), TaskDataModule.teach
    monkeypatch.setattr(TaskDataModule, "teach", teach)
    succeed(*tiny_fit(images, "run"))
    assert_same_run(Path("run"), expected)


def test_a_task_of_eight_images_has_little_say_in_the_fusion(tmp_path):
    root = write_folders(tmp_path / "photos", CLASSES[:4], train=130)
    for file in root.glob("train/[cd]*/*.png"):
        if int(file.stem) >= 4:
            file.unlink()
    succeed(*tiny_fit(root, "run", "--data.tasks", 2, "--data.batch_size", 32))
    shares = [points[-1][1] for tag, points in curves(Path("run")).items() if "fusion/" in tag]
    assert 0 < max(shares) < 0.5
