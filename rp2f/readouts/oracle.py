"""The ceiling for any way of carrying statistics along an encoder's drift."""

from rp2f.data.batches import Lesson
from rp2f.networks.network import Network
from rp2f.readouts.base import Material
from rp2f.readouts.fitted import Fitted


class Oracle(Fitted):
    """The fitted read-out, with its class statistics measured again on all training images so far.

    It breaks the rule that old images are gone, on purpose. Its task heads are the fitted ones.
    """

    @property
    def by_class(self) -> bool:
        return bool(self.gaussians.read())

    def end_task(self, network: Network, lesson: Lesson, material: Material) -> None:
        super().end_task(network, lesson, material._replace(in_series=False))
        self.gaussians.write(self.gaussians.read())  # so that a checkpoint holds the axes too
        self.gaussians.statistics = None  # so the next task finds every image still to be added
