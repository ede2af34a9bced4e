"""iCaRL: Rebuffi et al., "Incremental Classifier and Representation Learning", CVPR 2017.

Departures: the loss adds up the classes' terms, which the authors' code averages under a rate of 2.
Class means are those of the exemplars, without their mirror images.
"""

from torch import Tensor
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.methods.base import Losses, OptimizerFactory, Phase, Training
from rp2f.methods.parts.memory import Exemplars, Memory, MemorySize, check_budget
from rp2f.methods.parts.teacher import Distilling
from rp2f.networks import TensorStore

_SCALE = 16  # multiplies the cosines to give logits; it changes no prediction


class ICaRL(Distilling):
    """Distil the old classes' sigmoids, herd exemplars, and predict by their nearest mean."""

    name = "icarl"
    cannot_distribute = "its memory has never been checked on several"

    def __init__(self, memory: MemorySize = 500) -> None:
        """
        Args:
            memory: How many old images are kept. The checkpoint holds them too.
        """
        super().__init__()
        self.memory = Memory(Exemplars(memory, "herding"))
        self.nearest = TensorStore()

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.memory", self.memory.options.budget, classes, image_size)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        return [_WithExemplars(self, lesson, factory)]

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """Return the binary cross-entropy. Here the batch's labels are among all classes."""
        logits = self.heads(self.extractor(batch.images)).float()
        targets = F.one_hot(batch.labels, logits.shape[1]).float()
        targets = targets.lerp(targets.mean(), self.label_smoothing)
        if lesson.task:
            old = self.teacher(self.extractor, batch.images)
            targets[:, : old.shape[1]] = old.sigmoid()
        total = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        return {"binary_cross_entropy": total / len(logits)}

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        classes = self.columns(lesson.task)
        self.memory.add(lesson, self.extractor, classes.start)
        self.memory.shrink(classes.stop)
        kept = LessonFeatures.of_all(self.extractor, self.memory.as_lesson(lesson))
        sums = F.one_hot(kept.labels).T.double() @ F.normalize(kept.extracted())
        self.nearest.write({"means": F.normalize(sums).float()})

    def forward(self, images: Tensor) -> Tensor:
        if not (nearest := self.nearest.read()):  # the first task is not over yet
            return super().forward(images)
        return _SCALE * F.linear(F.normalize(self.extractor(images)), nearest["means"])


class _WithExemplars(Training):
    method: ICaRL

    def training_data(self) -> Lesson:
        if not (lesson := self.lesson).task:
            return lesson
        kept = self.method.memory.as_lesson(lesson)
        return lesson.joined(kept, self.method.columns(lesson.task).start)
