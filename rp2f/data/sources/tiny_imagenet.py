"""Tiny-ImageNet (Stanford CS231n) in its official layout."""

from collections import defaultdict
from pathlib import Path

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources.download import fetch
from rp2f.errors import InputError

URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
FOLDER = "tiny-imagenet-200"


def read_tiny_imagenet(root: Path, split: str, reader: Reader) -> ImageSet:
    """`root` is the unpacked folder or its parent. Classes are WordNet ids, in sorted order.

    The official test images have no labels, so `val/` is the test split, as in the literature.
    """
    if (root / FOLDER).is_dir() or not ((root / "train").is_dir() or (root / "val").is_dir()):
        root = root / FOLDER
    if not root.exists() and reader.may_download:
        fetch(URL, MD5, root, f"the unpacked {FOLDER} folder")
    if split == "train":
        listed = reader.list_classes(root / "train")
        files = {c: [f for f in listed[c] if not f.endswith("_boxes.txt")] for c in listed}
    else:
        files = _list_annotated(root / "val")
    return reader.read(files)


def _list_annotated(folder: Path) -> dict[str, list[str]]:
    annotations = folder / "val_annotations.txt"
    try:
        lines = annotations.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {annotations} as UTF-8 text: {error}") from error
    classes = defaultdict(list)
    for number, line in enumerate(lines, start=1):
        match line.split():
            case []:
                continue
            case [file, name, *_] if (folder / "images" / file).is_file():
                classes[name].append(str(folder / "images" / file))
            case _:
                raise InputError(
                    f"{annotations}, line {number}: expected the name of a file in "
                    f"{folder / 'images'}, a tab and a class, but found {line[:60]!r}."
                )
    if not classes:
        raise InputError(f"{annotations} lists no images.")
    return {name: sorted(files) for name, files in classes.items()}
