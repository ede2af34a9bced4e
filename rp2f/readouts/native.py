"""Predicting as the method's paper does."""

from torch import Tensor
from torch.func import functional_call

from rp2f.data.batches import Lesson
from rp2f.networks.network import Network
from rp2f.networks.statistics import measured_statistics, moved_statistics
from rp2f.readouts.base import Logits, Readout, ReadoutData


class NativeReadout(Readout):
    """The logits that the method trained. Task-IL looks at one task's alone."""

    def begin_task(self, network: Network) -> None:
        if self.options.task_statistics:
            super().begin_task(network)

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        if self.options.task_statistics:
            encoder, probe = network.extractor, lesson.sample(self.options.probe_images)[0]
            old = map(self.state_for, range(lesson.tasks.start))
            each = [moved_statistics(encoder, state, probe) for state in old]
            each += [measured_statistics(encoder, probe)] * len(lesson.tasks)
            self.task_statistics.write(
                {f"{task}.{name}": own[name] for task, own in enumerate(each) for name in own}
            )
        super().end_task(network, lesson, data)

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        usual = {} if self.options.task_statistics else self.before.read()
        logits = told = _logits(network, usual, images)
        if state := self.state_for(task):
            told = _logits(network, state, images)
        return Logits(logits, told if task is None else told[:, network.columns(task)])


def _logits(network: Network, encoder_state: dict[str, Tensor], images: Tensor) -> Tensor:
    state = {f"extractor.{name}": tensor for name, tensor in encoder_state.items()}
    return functional_call(network, state, images) if state else network(images)
