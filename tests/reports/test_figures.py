"""What the figures plot, read back from their artists."""

import numpy as np
import pytest

from rp2f.reports import figures
from rp2f.reports.grouping import Variant, group, swept
from rp2f.results.record import Record


def record(matrix, seed=0, weight=0.0, **more):
    matrices = {"task_il": matrix, "class_il": matrix}
    config = {"method": {"init_args": {"prior_weight": weight}}}
    more["scored"] = [None] * len(matrix)
    return Record(
        "rp2f", seed, [["a", "b"], ["c", "d"]], "test", {"fitted": matrices}, config, **more
    )


@pytest.fixture
def variant():
    one = record([[90], [80, 60]], singular_values=[4, 2, 1])
    return Variant("ours", [one, record([[70], [40, 60]], 1, singular_values=[10, 1, 0])])


def test_the_band_is_one_sample_deviation_around_the_mean(variant):
    (axes,) = figures.mean_by_task([variant], "task_il").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 80], [2, 60]]
    x, y = axes.collections[0].get_paths()[0].vertices.T
    assert [y[x == 2].min(), y[x == 2].max()] == pytest.approx([60 - 200**0.5, 60 + 200**0.5])


def test_a_task_has_a_curve_from_when_it_is_learnt(variant):
    first, second = figures.each_task([variant], "task_il").axes[0].lines
    np.testing.assert_equal([first.get_ydata(), second.get_ydata()], [[80, 60], [np.nan, 60]])


def test_singular_values_are_shares_of_each_run_s_largest(variant):
    (axes,) = figures.singular_values([variant]).axes
    assert axes.lines[0].get_ydata() == pytest.approx([1, 0.3, 0.125])


def test_a_swept_value_is_found_and_put_in_order():
    runs = [record([[9], [y, y]], weight=x) for x, y in [(1e-4, 30), (0, 10), (1e-7, 20)]]
    assert not list(swept(group(runs[:2])))
    (series,) = swept(group(runs))
    axes = figures.against(series).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "1e-07", "0.0001"]
    assert list(axes.lines[0].get_ydata()) == [10, 20, 30]
