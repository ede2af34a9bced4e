"""What `MUC` asks of a regulariser."""

from torch import Tensor, nn

from rp2f.data.batches import Lesson
from rp2f.methods.base import Findings
from rp2f.methods.phase import Losses
from rp2f.networks.classifiers import Classifiers


class Regulariser(nn.Module):
    """What keeps the extractor from forgetting while it learns a task."""

    name: str  # the method's, without side classifiers
    name_with_sides: str
    trains_old_heads = False

    def begin_task(self, model: Classifiers, lesson: Lesson) -> None:
        """Called before every task but the first."""
        raise NotImplementedError

    def losses(
        self, model: Classifiers, images: Tensor, features: Tensor, cross_entropy: Tensor
    ) -> Losses:
        """The whole objective on every task but the first, given the new task's own loss."""
        raise NotImplementedError

    def before_step(self, model: Classifiers, rate: float) -> None:
        """May change the gradients of those losses."""

    def end_task(self, model: Classifiers, lesson: Lesson) -> Findings:
        """Called after every task, when its side classifiers are trained."""
        raise NotImplementedError
