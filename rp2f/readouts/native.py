"""The read-out that predicts as the method's paper does."""

from torch import Tensor
from torch.func import functional_call

from rp2f.data.batches import Lesson
from rp2f.networks.network import Network
from rp2f.networks.statistics import measured_statistics, moved_statistics
from rp2f.readouts.base import Logits, Readout, ReadoutData


class NativeReadout(Readout):
    """Gives the logits that the method trained. Task-IL takes one task's columns."""

    def begin_task(self, network: Network) -> None:
        if self.options.task_statistics:
            super().begin_task(network)

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        if self.options.task_statistics:
            encoder, probe = network.extractor, lesson.sample(self.options.probe_images)[0]
            old_states = map(self.state_for, range(lesson.tasks.start))
            by_task = [moved_statistics(encoder, state, probe) for state in old_states]
            by_task += [measured_statistics(encoder, probe)] * len(lesson.tasks)
            self.task_statistics.write(
                {f"{task}.{name}": own[name] for task, own in enumerate(by_task) for name in own}
            )
        super().end_task(network, lesson, data)

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        shared_state = {} if self.options.task_statistics else self.before.read()
        class_il = task_il = _logits(network, shared_state, images)
        if task_state := self.state_for(task):
            task_il = _logits(network, task_state, images)
        return Logits(class_il, task_il if task is None else task_il[:, network.columns(task)])


def _logits(network: Network, encoder_state: dict[str, Tensor], images: Tensor) -> Tensor:
    state = {f"extractor.{name}": tensor for name, tensor in encoder_state.items()}
    return functional_call(network, state, images) if state else network(images)
