"""Run the frozen methods under `cifar100-vit.yaml`, and store their results for the manual's table.

    python -m benchmarks.vit --data DIR [--bfloat16]

The feature cache lets all of them share one pass over the images. `--bfloat16` makes that pass
ahead of them, in about half the time on a CPU that has such arithmetic.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.storing import RESULTS, store
from rp2f.cli.fit import RunCLI
from rp2f.config.options import Pooling
from rp2f.data.augment import Normalisation
from rp2f.data.cache import cached_on_disk
from rp2f.index.image_set import ImageSet
from rp2f.training.run import Run

UNADAPTED = ["--config=ranpac.yaml", "--method.adapt=false"]
VARIANTS = {
    "simplecil": ["--config=simplecil.yaml"],
    "ridge": [*UNADAPTED, "--method.width=0"],
    "expansion": UNADAPTED,
    "frozen": ["--config=frozen.yaml"],
}
BATCH = 4  # its activations stay in the processor's cache


class Rounded(nn.Module):
    """A linear layer in bfloat16, with its weights laid out once for the CPU."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16(), 197 * BATCH)
        self.bias = layer.bias.bfloat16()

    def forward(self, inputs: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise
        return multiply(inputs.bfloat16(), self.packed, self.bias, "none", [], "")


@torch.no_grad()
def fill_cache(protocol: list[str], share: slice = slice(None)) -> None:
    """Encode all images with linear layers in bfloat16. All other layers stay in float32."""
    run = Run(RunCLI(protocol).run_config)
    run.read_images()
    encoder, grids = run.method.extractor.eval(), run.model.metadata.readout["grids"]
    encoder.load_pretrained()
    normalise = Normalisation(run.data.preprocessing, torch.device("cpu"))
    images = ImageSet.joined([run.data.train, run.data.scored])
    with cached_on_disk(encoder, grids, run.settings["feature_cache"]):
        for name, layer in [*encoder.named_modules()]:
            if isinstance(layer, nn.Linear):
                encoder.set_submodule(name, Rounded(layer))
        for rows in torch.arange(len(images))[share].split(BATCH):
            encoder.forward_with({}, normalise(images[rows]), Pooling(grids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True)
    parser.add_argument("--bfloat16", action="store_true")
    args = parser.parse_args()
    protocol = ["--config=cifar100-vit.yaml", f"--data.root={args.data}"]
    if args.bfloat16:
        protocol.append("--feature_cache=runs/features-bfloat16")
        fill_cache(protocol)
    for variant, options in VARIANTS.items():
        place = Path("vit", variant, "seed0")
        if not (RESULTS / place).exists():
            own = [f"--variant={variant}", f"--run_dir={Path('runs', place)}"]
            subprocess.run(
                [sys.executable, "-m", "rp2f", "fit", *protocol, *options, *own], check=True
            )
            store(Path("runs", place), place)


if __name__ == "__main__":
    main()
