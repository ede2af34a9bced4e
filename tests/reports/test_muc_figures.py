"""What MUC's analyses plot, read back from their artists."""

import numpy as np
import pytest

from rp2f.reports import muc_figures
from rp2f.reports.grouping import group
from rp2f.reports.tables import protocol_table
from rp2f.results.record import Record

TASKS = [list("abcd"), list("ef"), list("gh")]


def record(method, matrix, seed=0, **more):
    more["scored"] = [None] * len(matrix)
    return Record(
        method, seed, TASKS, "test", {"native": {"task_il": matrix, "class_il": matrix}}, **more
    )


def drawn(*records):
    (protocol,) = group(records)
    return {kind: figure for kind, _, figure in muc_figures.figures(protocol)}


def test_old_tasks_are_pooled_by_their_classes_and_the_new_one_stands_alone():
    figures = drawn(record("mas", [[90], [80, 70], [60, 30, 75]]))
    old, new = figures.pop("class_il-old-new").axes
    np.testing.assert_allclose(old.lines[0].get_ydata(), [np.nan, 80, 50])
    np.testing.assert_allclose(new.lines[0].get_ydata(), [90, 70, 75])
    assert not figures


def test_the_forgetting_ratio_uses_the_joint_run_and_the_chance_of_each_prefix():
    ours = record("mas", [[75], [100 / 6, 100 / 6], [62.5, 37.5, 37.5]])
    joints = record("joint", [[75], [80, 90], [62.5] * 3]), record("joint", [[99, 99, 99]])
    reference, line = drawn(ours, *joints)["forgetting-ratio"].axes[0].lines
    assert reference.get_ydata() == pytest.approx([0, 0, 0])
    assert line.get_ydata() == pytest.approx([0, -1, -1 / 3])
    table = protocol_table(*group([ours, *joints]))
    assert table.lines[-1].means["forgetting_ratio"] == pytest.approx(-1 / 3)


def test_analyses_and_costs_are_means_over_seeds():
    matrix = [[9], [9, 9], [9, 9, 9]]
    runs = [
        record(
            "muc",
            matrix,
            seed,
            seconds=60 * x,
            stored_numbers=2_000_000,
            analyses={
                "stability_histogram": {"1": [1000 * x] + [0] * 27},
                "soft_label_distances": {"3": [x, 2 * x], "2": [0, 1]},
            },
        )
        for seed, x in enumerate([1, 3])
    ]
    figures = drawn(*runs, record("odd", matrix, analyses={"stability_histogram": {"1": [5]}}))
    (steps,) = figures["stability"].axes[0].patches
    assert steps.get_data().values.tolist() == [2] + [0] * 27
    sides = [line.get_xydata().tolist() for line in figures["soft-labels"].axes[0].lines]
    assert sides == [[[2, 0], [3, 2]], [[2, 1], [3, 4]]]
    assert [axes.patches[0].get_width() for axes in figures["cost"].axes] == [2, 2]


def test_runs_on_other_unrelated_images_share_a_table_but_no_row():
    runs = [record("muc", [[9] * 3], seed, unrelated=u) for seed, u in enumerate("aab")]
    (protocol,) = group(runs)
    rows = [(variant.label, len(variant.runs)) for variant in protocol.variants]
    assert rows == [("muc (unrelated a)", 2), ("muc (unrelated b)", 1)]
