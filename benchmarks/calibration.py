"""How well `confidence` matches accuracy, for images that lie in folders named after their class.

rp2f predict --ckpt_path CKPT --images DIR | python benchmarks/calibration.py
"""

import csv
import sys
from pathlib import Path

import torch
from torchmetrics.functional.classification import binary_calibration_error


def main() -> None:
    rows = list(csv.DictReader(sys.stdin))
    right = torch.tensor([Path(row["path"]).parent.name == row["label"] for row in rows])
    confidence = torch.tensor([float(row["confidence"]) for row in rows])
    error = binary_calibration_error(confidence, right.long(), n_bins=10)
    print(
        f"{len(rows):,} images: accuracy {right.float().mean():.1%}, "
        f"mean confidence {confidence.mean():.1%}, expected calibration error {error:.1%}"
    )


if __name__ == "__main__":
    main()
