import pytest

from rp2f.results.scores import acc, bwt


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[91.0], [90.5, 88.0]], (89.25, -0.5)),
        ([[90], [80, 70], [60, 80, 10]], (50, -10)),
        ([[90]], (90, None)),
        ([[60, 80, 10]], (50, None)),
        ([[90], [None, 70]], (None, None)),
        ([[90], [80, None]], (None, -10)),
        ([], (None, None)),
    ],
)
def test_acc_and_bwt(matrix, expected):
    assert (acc(matrix), bwt(matrix)) == expected


def test_acc_over_images_weighs_each_task_by_its_count():
    assert acc([[90], [100, 50]], [10, 90]) == 55
