"""Data sources of format 1, which recorded no digests of the images that a model learnt."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rp2f.console import ignore
from rp2f.data.source import DataSource, FixedSplit
from rp2f.images.inputs import Files
from rp2f.images.labelled_files import LabelledFiles
from rp2f.images.layout import Layout, list_classes
from rp2f.images.names import normalise_name
from rp2f.index.digests import of_file
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader

NO_FINGERPRINTS = "rp2f 0.1 recorded too little to be sure that the images are still the same."


class SourceWithoutDigests(DataSource):
    def fixed_split(
        self,
        list_files: Callable[[Sequence[str]], LabelledFiles],
        reader: ImageReader,
        holdout: float,
    ) -> FixedSplit | None:
        """Split a user's folders by position, as format 1 did, for a run that it began."""
        if self.dataset != "folders":
            return super().fixed_split(list_files, reader, holdout)
        labelled, held = list_files(self.unrecorded), ImageSet.empty([])
        with reader.detecting_bit_depth():
            train = reader.read({name: labelled.train.get(name, []) for name in self.unrecorded})
        if holdout and not labelled.test:
            train, held = train.split_by_position(holdout)
        paths = map(Path, held.names)
        files = {path.relative_to(self.root or "").as_posix(): _checksum(path) for path in paths}
        test = labelled.test
        return FixedSplit(
            replace(self, held_out=files),
            train,
            lambda: reader.unseen(reader.read(test()) if test else held),
        )

    def scorable_files(self, folder: Path, files: Files, reader: ImageReader) -> Files:
        """Return the files that are safe to score: in the training folder, only the held-out ones.

        In other folders, copies of training files are recognised as long as the originals exist.
        """
        unrecorded = {*map(normalise_name, self.unrecorded)}
        if not (own := [name for name in files if normalise_name(name) in unrecorded]):
            return files
        held = {(Path(name).name, crc) for name, crc in (self.held_out or {}).items()}
        names = {name for name, _ in held}

        def is_held(file: Path) -> bool:
            return file.name in names and file.is_file() and (file.name, _checksum(file)) in held

        kept = {name: [file for file in files[name] if is_held(Path(str(file)))] for name in own}
        root = Path(self.root or "")
        on_disk = self.root and (root if self.dataset == "folders" else root / "train").is_dir()
        layout = Layout.of(root, self.unrecorded) if on_disk else Layout(None)
        if any(kept.values()) or (layout.train and layout.train.samefile(folder)):
            reader.note(f"The model trained on {folder}, so only the images held out there count.")
            return {**files, **kept}
        if layout.train and not (layout.test and layout.test.samefile(folder)):
            listed = list_classes(layout.train, ignore, may_read_alike=True)
            old = (Path(f) for n in listed if normalise_name(n) in unrecorded for f in listed[n])
            learnt = [of_file(file) for file in old if file.is_file() and not is_held(file)]
            reader.seen = reader.seen.including(learnt)
        elif not layout.test:
            reader.note(
                f"rp2f 0.1 did not record which images it learnt. Make sure that {folder} has none."
            )
        return files


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())
