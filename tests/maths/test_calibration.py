import pytest
import torch

from rp2f.maths.calibration import cross_validated, temperature


@pytest.mark.parametrize("factor", [0.1, 30])
def test_the_temperature_undoes_a_known_scaling(factor):
    logits = 2 * torch.randn(20_000, 5).double()
    labels = torch.multinomial(logits.softmax(dim=1), 1).flatten()
    assert temperature(factor * logits, labels) == pytest.approx(factor, rel=0.03)


def test_eight_right_answers_give_laplaces_nine_in_ten():
    logits, labels = torch.tensor([[3.0, 0.0]] * 8).double(), torch.zeros(8, dtype=torch.long)
    assert (logits / temperature(logits, labels)).softmax(dim=1)[0, 0] == pytest.approx(0.9)


def test_every_answer_comes_from_a_fit_that_lacked_its_row_but_had_every_class():
    labels = torch.tensor([2, 0, 1, 1, 2, 2, 2, 2, 2, 2, 1])

    def logits_of(kept, held):
        assert set(kept.tolist()).isdisjoint(held.tolist())
        assert set(labels[kept].tolist()) == {0, 1, 2}
        return held

    rows, truths = cross_validated(logits_of, labels)
    assert sorted(rows.tolist()) == list(range(3, 11))
    assert torch.equal(truths, labels[rows])
    assert cross_validated(logits_of, torch.arange(3)) is None
