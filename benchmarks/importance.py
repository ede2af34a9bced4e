"""Time MAS's per-image importance against a plain loop, on MUC's ResNet-32 and one CPU thread."""

import time

import torch

from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Lesson
from rp2f.images.preprocessing import Preprocessing
from rp2f.methods import MAS, MUC
from rp2f.networks import ResNet

IMAGES, ROUNDS = 128, 3


def vectorised(method: MUC, lesson: Lesson) -> torch.Tensor:
    measured = MAS().measure(method.model, lesson)
    return torch.cat([each.flatten(1) for each in measured.values()], dim=1)


def loop(method: MUC, lesson: Lesson) -> torch.Tensor:
    weights, heads = list(method.extractor.parameters()), method.model.heads([0])
    totals = [[torch.zeros_like(weight) for weight in weights] for _ in heads]
    for image in lesson.normalise(lesson.pixels(torch.arange(IMAGES))):
        features = method.extractor(image[None])
        for head, total in zip(heads, totals, strict=True):
            parts = torch.autograd.grad(head(features).square().mean(), weights, retain_graph=True)
            for running, part in zip(total, parts, strict=True):
                running += part.abs()
    return torch.stack([torch.cat([t.flatten() for t in total]) for total in totals]) / IMAGES


def main() -> None:
    torch.set_num_threads(1)
    lesson = Lesson(
        tasks=range(1),
        images=torch.randint(256, (IMAGES, 32, 32, 3), dtype=torch.uint8),
        labels=torch.arange(IMAGES) % 20,
        batch_size=128,
        augmentation=Augmentation(0, flip=False),
        normalise=Normalisation(Preprocessing(), torch.device("cpu")),
        generator=torch.Generator(),
    )
    for sides in (0, 3):
        method = MUC(MAS(), sides)
        method.build(ResNet(32, 16))
        method.add_task(20)
        method.eval().to(memory_format=torch.channels_last)
        best, answers = {}, {}
        for contender in (vectorised, loop) * ROUNDS:
            began = time.process_time()
            answers[contender] = contender(method, lesson)
            best[contender] = min(time.process_time() - began, best.get(contender, torch.inf))
        gap = (answers[vectorised] - answers[loop]).norm() / answers[loop].norm()
        print(
            f"{sides} side classifiers: vectorised {1000 * best[vectorised] / IMAGES:.1f} ms an "
            f"image, loop {1000 * best[loop] / IMAGES:.1f} ms, ratio "
            f"{best[loop] / best[vectorised]:.2f}; relative difference {gap:.0e}"
        )


if __name__ == "__main__":
    main()
