"""Avalanche's fine-tuning, on the small protocol."""

from benchmarks.avalanche_check import learn
from benchmarks.speed.trial import Trial
from rp2f.results.metrics import acc


def main() -> None:
    trial, _ = Trial.from_arguments()
    matrix, training = learn("finetune", 0, trial)
    trial.answer(acc(matrix), training=training)


if __name__ == "__main__":
    main()
