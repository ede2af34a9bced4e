import torch

from rp2f.maths.herding import herd


def test_each_pick_brings_the_mean_closest_as_a_plain_search_finds_it():
    features = torch.randn(30, 5).double() + 1
    unit, expected = features / features.norm(dim=1, keepdim=True), []
    for _ in range(12):
        gaps = {row: (unit[[*expected, row]].mean(0) - unit.mean(0)).norm() for row in range(30)}
        expected.append(min(set(gaps) - set(expected), key=gaps.get))
    assert herd(features, 12).tolist() == expected


def test_a_small_class_is_taken_whole_even_if_its_features_are_dead():
    assert sorted(herd(torch.zeros(4, 3), 10).tolist()) == [0, 1, 2, 3]
