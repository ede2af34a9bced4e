"""Scoring a model of format 1, which recorded no digests of the images that it learnt."""

from pathlib import Path

from rp2f.data.digests import of_file
from rp2f.data.layout import Layout
from rp2f.data.names import reading
from rp2f.data.origin import Origin, checksum
from rp2f.data.photos import Files
from rp2f.data.reader import Reader


class OriginWithoutDigests(Origin):
    def unlearnt(self, folder: Path, files: Files, reader: Reader) -> Files:
        """Where the model trained, only the held-out files are safe.

        Elsewhere, copies of its training files are known for as long as those remain.
        """
        unrecorded = {*map(reading, self.unrecorded)}
        if not (own := [name for name in files if reading(name) in unrecorded]):
            return files
        held = {(Path(name).name, crc) for name, crc in (self.held_out or {}).items()}
        names = {name for name, _ in held}

        def is_held(file: Path) -> bool:
            return file.name in names and file.is_file() and (file.name, checksum(file)) in held

        kept = {name: [file for file in files[name] if is_held(Path(str(file)))] for name in own}
        root = Path(self.root or "")
        on_disk = self.root and (root if self.dataset == "folders" else root / "train").is_dir()
        layout = Layout.of(root, self.unrecorded) if on_disk else Layout(None)
        if any(kept.values()) or (layout.train and layout.train.samefile(folder)):
            reader.note(f"The model trained on {folder}, so only the images held out there count.")
            return {**files, **kept}
        if layout.train and not (layout.test and layout.test.samefile(folder)):
            listed = Reader().list_classes(layout.train, may_read_alike=True)
            old = (Path(f) for name in listed if reading(name) in unrecorded for f in listed[name])
            learnt = [of_file(file) for file in old if file.is_file() and not is_held(file)]
            reader.seen = reader.seen.including(learnt)
        elif not layout.test:
            reader.note(
                f"rp2f 0.1 did not record which images it learnt. Make sure that {folder} has none."
            )
        return files
