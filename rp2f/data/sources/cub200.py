"""CUB-200-2011 (Wah et al., 2011)."""

from collections import defaultdict
from pathlib import Path

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources.download import unpacked
from rp2f.errors import InputError

URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
MD5 = "97eceeb196236b17998738112f37df78"


def read_cub200(root: Path, split: str, reader: Reader) -> ImageSet:
    """Class folders under `train/` and `test/`, or else the official folder with its split."""
    if (root / "train").is_dir():
        return reader.read(reader.list_classes(root / split))
    root = root if (root / "images.txt").exists() else unpacked(root, URL, MD5, reader)
    names, is_train = (_by_number(root / name) for name in ("images.txt", "train_test_split.txt"))
    if names.keys() != is_train.keys() or {*is_train.values()} != {"0", "1"}:
        raise InputError(f"{root}/train_test_split.txt must give each of images.txt a 0 or a 1.")
    classes = defaultdict(list)
    for number, name in names.items():
        if (is_train[number] == "1") == (split == "train"):
            classes[name.partition("/")[0]].append(str(root / "images" / name))
    return reader.read(classes)


def _by_number(file: Path) -> dict[str, str]:
    try:
        lines = filter(None, map(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
        return dict(line.split(maxsplit=1) for line in lines)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as UTF-8 lines of a number and a value.") from error
