"""SimpleCIL: Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", 2024."""

from torch import Tensor

from rp2f.config.options import Pooling
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.methods.frozen import Frozen
from rp2f.methods.parts.heads import point_at_means


class SimpleCIL(Frozen):
    """Choose the class whose mean feature has the largest cosine."""

    name = "simplecil"
    revision = 1
    usual_readout = "native"

    def end_task(self, lesson: Lesson) -> None:
        point_at_means(self.heads[lesson.task], LessonFeatures.of_all(self.extractor, lesson))

    def forward(self, images: Tensor) -> Tensor:
        return self.heads(self.extractor.forward_with({}, images, Pooling(unit_length=True)))
