"""The limit for fine-tuning: a bare loop over batches that are ready before the clock starts."""

from itertools import islice

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.speed.trial import Trial, accuracy
from rp2f.data.module import Process
from rp2f.methods.optimizers import OptimizerFactory


def main() -> None:
    trial, _ = Trial.from_arguments()
    extractor, heads = trial.network().to(memory_format=torch.channels_last), nn.ModuleList()
    data, recipe, training = (
        trial.data(extractor),
        OptimizerFactory(**trial.settings["optimizer"]),
        0.0,
    )
    data.options.batch_size = trial.settings["data"]["batch_size"]
    data.generator.manual_seed(trial.seed)

    for task in range(trial.learnt):
        lesson = data.teach(range(task, task + 1), Process(torch.device(trial.device)))
        heads.append(nn.Linear(extractor.features, lesson.classes, device=trial.device))
        model = nn.Sequential(extractor, heads[task])
        for epoch in range(trial.epochs):
            batches = list(islice(lesson, trial.part(len(lesson))))
            rate = recipe.lr * recipe.factor(epoch, trial.epochs)
            optimizer, began = torch.optim.SGD(model.parameters(), rate), trial.now()
            for images, labels, _ in batches:
                optimizer.zero_grad()
                F.cross_entropy(model(images), labels).backward()
                optimizer.step()
            training += trial.now() - began

    trial.answer(accuracy(extractor, heads, data), training=training)


if __name__ == "__main__":
    main()
