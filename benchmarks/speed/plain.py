"""The published procedure of RP2F, as one would write it in plain PyTorch."""

from copy import deepcopy
from itertools import islice

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.speed.trial import Trial, accuracy
from rp2f.index.image_set import ImageSet
from rp2f.methods.optimizers import OptimizerFactory

SHIFT, FLOOR, IMPORTANCE_BATCH = 1e-3, 1e-6, 1024
AUGMENT = transforms.Compose(
    [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


class Pictures(Dataset):
    def __init__(self, images: ImageSet) -> None:
        self.pixels, self.labels = images[torch.arange(len(images))].numpy(), images.labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return AUGMENT(Image.fromarray(self.pixels[row])), self.labels[row]


def prior(features: Tensor) -> Tensor:
    standard = (features - features.mean(1, keepdim=True)) / features.std(1, keepdim=True)
    others = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
    return (standard @ standard.T)[others].square().mean()


def importance(learner: nn.Module, head: nn.Module, batches: list[list[Tensor]]) -> list[Tensor]:
    """One whole pass for each convolution. Each computes no gradient but the one it reads."""
    network, found = deepcopy(learner), []
    for weight in network.parameters():
        if weight.dim() == 1:
            found.append(torch.ones_like(weight))
            continue
        unshifted, total = weight.data, torch.zeros_like(weight)
        weight.data = unshifted + SHIFT
        for images, labels in batches:
            loss = F.cross_entropy(head(network(images.to(total))), labels.to(total.device))
            total += torch.autograd.grad(loss, weight)[0].abs()
        weight.data = unshifted
        found.append(total / sum(len(labels) for _, labels in batches) + FLOOR)
    return found


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main() -> None:
    trial, _ = Trial.from_arguments()
    settings, learner, heads = trial.settings, trial.network(), nn.ModuleList()
    data, fused, recipe = (
        trial.data(learner),
        deepcopy(learner),
        OptimizerFactory(**settings["optimizer"]),
    )
    weight = settings["method"]["init_args"]["prior_weight"] * (511 / (learner.features - 1)) ** 2
    old_importance = [torch.zeros_like(each) for each in learner.parameters()]

    began = trial.now()
    for task in range(trial.learnt):
        pictures = Pictures(data.training_images(range(task, task + 1)))
        loader = DataLoader(pictures, settings["data"]["batch_size"], shuffle=True)
        large = DataLoader(pictures, trial.part(IMPORTANCE_BATCH), shuffle=True)
        head = nn.Linear(learner.features, len(data.tasks[task]), device=trial.device)
        heads.append(head)
        trained = learner if task else nn.ModuleList([learner, head])
        old, new_importance = [each.detach().clone() for each in fused.parameters()], []

        for epoch in range(trial.epochs):
            epoch_began, rate = trial.now(), recipe.lr * recipe.factor(epoch, trial.epochs)
            head_steps = torch.optim.SGD(head.parameters(), rate)
            learner_steps = torch.optim.SGD(trained.parameters(), rate)
            for images, labels in islice(loader, trial.part(len(loader))):
                images, labels = images.to(trial.device), labels.to(trial.device)
                if task:
                    with torch.no_grad():
                        features = fused(images)
                    descend(head_steps, F.cross_entropy(head(features), labels))
                if new_importance:
                    sides = old, old_importance, learner.parameters(), new_importance
                    for own, a, of_a, b, of_b in zip(fused.parameters(), *sides, strict=True):
                        own.data = (of_a * a + of_b * b.data) / (of_a + of_b)
                features = learner(images)
                loss = F.cross_entropy(head(features), labels) + weight * prior(features)
                descend(learner_steps, loss)
            if task or epoch == trial.epochs - 1:
                new_importance = importance(learner, head, list(islice(large, 2)))
            last_epoch = trial.now() - epoch_began

        if not task:
            fused.load_state_dict(learner.state_dict())
        old_importance = [a + b for a, b in zip(old_importance, new_importance, strict=True)]

    training = trial.now() - began
    torch.optim.swa_utils.update_bn(islice(large, 1), fused, trial.device)
    trial.answer(accuracy(fused, heads, data), training=training, last_epoch=last_epoch)


if __name__ == "__main__":
    main()
