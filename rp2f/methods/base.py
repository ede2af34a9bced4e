"""What the task loop asks of a method."""

from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import Backbone
from rp2f.networks.heads import Heads

Findings = dict[str, list[float]]  # what a method measured on a task, for `results.json`


class Method(nn.Module):
    """A way of learning tasks in turn."""

    # A method lives for the whole run, and all that it remembers belongs in its `state_dict`.
    # For each lesson of its `plan` the loop calls `add_task`, `phases`, `begin_task`, trains each
    # phase and calls `end_task`. A checkpoint is restored by `build` and `add_task` alone.
    # Tasks count from 0 here.

    name = "method"
    lasting_options: tuple[str, ...] = ()  # they shape what is remembered, so `learn` keeps them
    needs_unrelated = False  # whether its lessons come with unrelated images

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        """Refuse data that the method cannot learn. `classes` counts those of all tasks."""

    def build(self, backbone: Backbone) -> None:
        """Create the networks."""
        self.extractor = backbone
        self.heads = Heads(backbone.features)

    def load_pretrained(self) -> None:
        for network in self.modules():
            if isinstance(network, Backbone):
                network.load_pretrained()

    def plan(self, tasks: int) -> list[range]:
        """Which tasks' training images each lesson holds."""
        return [range(task, task + 1) for task in range(tasks)]

    def trains_extractor(self, task: int) -> bool:
        return True

    def add_task(self, classes: int) -> None:
        """Create the modules that one more task needs."""
        self.heads.add(classes)

    def phases(self, lesson: Lesson, recipe: Recipe) -> list[Phase]:
        """The stretches of training that make up a lesson, in order."""
        trained = [self.extractor, *(self.heads[task] for task in lesson.tasks)]
        losses = partial(self.losses, lesson=lesson)
        return [Phase(self, lesson, recipe, losses=losses, groups=[(m, None) for m in trained])]

    def begin_task(self, lesson: Lesson) -> None:
        """Called on the device, before a lesson's first epoch."""

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """The terms whose sum is minimised."""
        logits = self.heads(self.extractor(batch.images), lesson.tasks)
        return {"cross_entropy": F.cross_entropy(logits, batch.labels)}

    def end_task(self, lesson: Lesson) -> Findings | None:
        """Called on the device, after a lesson's last epoch and before it is scored."""
        return None

    def forward(self, images: Tensor) -> Tensor:
        """Logits over the classes of all tasks (Class-IL)."""
        return self.heads(self.extractor(images))

    def both_logits(self, images: Tensor, task: int) -> tuple[Tensor, Tensor]:
        """`forward`'s logits, and those over one task's classes (Task-IL)."""
        logits = self(images)
        return logits, logits[:, self.heads.columns(task)]
