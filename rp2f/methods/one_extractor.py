"""Methods whose tasks all share one extractor, which keeps changing."""

from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.methods.base import Findings, Method
from rp2f.methods.parts.statistics import measure_statistics, move_statistics
from rp2f.networks.store import TaskStores, TensorStore

_PROBE_IMAGES = 1000


class OneExtractor(Method):
    """Offers them RP2F's remedy for stale BatchNorm statistics. Their task hooks call these."""

    lasting_options: tuple[str, ...] = ("task_statistics",)

    def __init__(self, task_statistics: bool = False) -> None:
        """
        Args:
            task_statistics: Keep BatchNorm statistics for each task and move them as the weights
                change, as RP2F does. It changes Task-IL predictions alone, and no training.
        """
        super().__init__()
        self.task_statistics = task_statistics
        self.statistics = TaskStores()
        self.before_task = TensorStore()  # the extractor that they fit; empty between tasks

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.statistics.add_task()

    def begin_task(self, lesson: Lesson) -> None:
        if self.task_statistics and lesson.task:
            self.before_task.write(self.extractor.state_dict())

    def end_task(self, lesson: Lesson) -> Findings | None:
        if self.task_statistics:
            probe, before = lesson.sample(_PROBE_IMAGES)[0], self.before_task.read()
            for task in range(lesson.task):
                old = self.statistics[task]
                old.write(move_statistics(self.extractor, before, old.read(), [probe])[0])
            self.statistics[lesson.task].write(measure_statistics(self.extractor, probe))
            self.before_task.write({})
        return None

    def classify(self, features: Tensor) -> Tensor:
        """Logits over the classes of all tasks."""
        return self.heads(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.extractor(images))

    def both_logits(self, images: Tensor, task: int) -> tuple[Tensor, Tensor]:
        among_all, told = super().both_logits(images, task)
        if statistics := self.statistics[task].read():
            features = self.extractor.under(self.before_task.read() | statistics, images)
            told = self.classify(features)[:, self.heads.columns(task)]
        return among_all, told
