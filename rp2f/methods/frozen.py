"""A fixed backbone under the heads that RP2F uses."""

from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.methods.base import Method
from rp2f.methods.parts.features import Features
from rp2f.methods.parts.gaussian_head import GaussianHead
from rp2f.methods.parts.heads import solve_head
from rp2f.methods.phase import Phase, Solving
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import Backbone
from rp2f.networks.heads import Heads


class Frozen(Method):
    """Keep the backbone as it is, and solve the heads on its features.

    A backbone that is not pretrained is trained on the first task, and fixed from then on.
    """

    name = "frozen"

    def build(self, backbone: Backbone) -> None:
        self.extractor = backbone
        self.heads = Heads(backbone.features, backbone.appended(wide=True))
        self.gaussians = GaussianHead()

    def trains_extractor(self, task: int) -> bool:
        return task == 0 and not self.extractor.pretrained

    def phases(self, lesson: Lesson, recipe: Recipe) -> list[Phase]:
        if self.trains_extractor(lesson.task):
            return super().phases(lesson, recipe)
        return [Solving(self, lesson, recipe, self.heads[lesson.task])]

    def end_task(self, lesson: Lesson) -> None:
        features = Features.of(self.extractor, lesson, wide=True)
        values = features.under({})
        solve_head(self.heads[lesson.task], values, features.labels)
        self.gaussians.add(values, features.labels, lesson.classes, lesson.device)

    def forward(self, images: Tensor) -> Tensor:
        return self.both_logits(images, 0)[0]

    def both_logits(self, images: Tensor, task: int) -> tuple[Tensor, Tensor]:
        features = self.extractor.under({}, images, wide=True)
        among_all = self.gaussians if self.gaussians.fitted else self.heads
        return among_all(features), self.heads[task](features)
