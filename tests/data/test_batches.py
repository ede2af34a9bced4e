import pytest
import torch
from torchvision.transforms import functional as TF

from harness import random_lesson
from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import batch_sizes
from rp2f.images.preprocessing import Preprocessing


def test_augmentation_equals_torchvision_image_by_image():
    images = torch.randint(256, (200, 6, 9, 3), dtype=torch.uint8)
    augmentation = Augmentation(padding=2, flip=True)
    draws = augmentation.draw(200, torch.Generator().manual_seed(0))
    assert [set(column) for column in draws.T.tolist()] == [set(range(5)), set(range(5)), {0, 1}]
    results = augmentation.apply(images, draws)
    for image, (top, left, flip), result in zip(images, draws.tolist(), results, strict=True):
        expected = TF.crop(TF.pad(image.permute(2, 0, 1), [2]), top, left, 6, 9)
        assert torch.equal(result.permute(2, 0, 1), TF.hflip(expected) if flip else expected)


def test_normalisation_equals_torchvision():
    images = torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8)
    mean, std = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    expected = TF.normalize(images.permute(0, 3, 1, 2) / 255, mean, std)
    normalise = Normalisation(Preprocessing(mean=mean, std=std), torch.device("cpu"))
    torch.testing.assert_close(normalise(images), expected)


@pytest.mark.parametrize(
    ("count", "size", "processes", "expected"),
    [
        (64, 32, 1, [32, 32]),
        (72, 32, 1, [32, 32, 8]),
        (71, 32, 1, [32, 39]),
        (5, 2, 1, [2, 3]),
        (11, 8, 2, [11]),
        (3, 32, 1, [3]),
    ],
)
def test_batch_sizes(count, size, processes, expected):
    assert batch_sizes(count, size, processes) == expected


def test_processes_share_out_the_batches_of_a_single_one():
    options = {"count": 29, "labels": torch.arange(29), "augmentation": Augmentation(2, True)}
    whole = list(random_lesson(**options))
    assert sorted(torch.cat([batch.labels for batch in whole]).tolist()) == list(range(29))
    for rank in range(2):
        lesson = random_lesson(**options, rank=rank, processes=2)
        assert len(lesson) == len(whole)
        for share, batch in zip(lesson, whole, strict=True):
            assert torch.equal(share.images, batch.images[rank::2])
            assert torch.equal(share.labels, batch.labels[rank::2])
