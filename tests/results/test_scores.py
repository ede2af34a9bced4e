import pytest

from rp2f.results.metrics import acc, bwt
from rp2f.results.record import Record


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


def test_forgetting_starts_from_each_tasks_best_and_the_average_from_each_rows_images():
    record = Record.blank("", 0, [["a"], ["b"], ["c"]], "test", ["native"])
    for row, images in (([60], [1]), ([80, 50], [1, 3]), ([70, 55, 10], [1, 3, 4])):
        record.add_row({"native": {"task_il": row, "class_il": row}}, images)
    told, untold = (record.measures(key) for key in ("task_il", "class_il"))
    assert told["forgetting"] == untold["forgetting"] == (10 - 5) / 2
    assert told["average"] == pytest.approx((60 + 65 + 45) / 3)
    assert untold["average"] == pytest.approx((60 + 230 / 4 + 275 / 8) / 3)
