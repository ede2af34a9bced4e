"""The size, crop and normalisation that a model gives every image."""

import operator
from dataclasses import dataclass

from PIL import Image

from rp2f.config.options import MAX_SIDE
from rp2f.errors import InputError, require_range

BIT_DEPTHS = (8, 10, 12, 14, 16)


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a network's input.

    Args:
        size: Height and width, or None for whatever the data set has.
        crop: The central share of the image's shorter side that is scaled to that size.
        interpolation: The name of the Pillow filter that scales it.
        mean: Subtracted from each channel, on a scale of 0 to 1.
        std: Divides each channel after that.
        bits: How many of a 16-bit file's bits are in use. None until training images show it.
        crop_mode: As in timm. `center` cuts the longer side, `squash` distorts the image, and
            `border` pads the shorter side with the mean colour.
    """

    size: tuple[int, int] | None = None
    crop: float = 1.0
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    bits: int | None = None
    crop_mode: str = "center"

    def __post_init__(self) -> None:
        for side in self.size or ():
            require_range("The image size", operator.index(side), at_least=1, at_most=MAX_SIDE)
        require_range("The crop", self.crop, at_least=0.01, at_most=1)
        for centre, spread in zip(self.mean, self.std, strict=True):
            require_range("The images' mean", centre, at_least=-255, at_most=255)
            require_range("The images' standard deviation", spread, at_least=1e-6)
        if len(self.mean) not in (1, 3) or (self.size is not None and len(self.size) != 2):
            raise InputError("Images have two sides, and a mean for each of three channels.")
        if self.interpolation.upper() not in Image.Resampling.__members__:
            raise InputError(f"Pillow has no filter called {self.interpolation!r}.")
        if self.crop_mode not in ("center", "squash", "border"):
            raise InputError(f"There is no crop mode {self.crop_mode!r}.")
        if self.bits not in (None, *BIT_DEPTHS):
            raise InputError(f"The bit depth must be one of {BIT_DEPTHS}, not {self.bits}.")

    @property
    def border(self) -> tuple[int, ...]:
        """The mean colour, with which the crop mode `border` pads an image."""
        return tuple(round(255 * share) for share in (self.mean * 3)[:3])
