"""Fetching a data set's official archive."""

import socket
import tarfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from torchvision.datasets.utils import check_integrity, download_url, extract_archive

from rp2f.console import warn
from rp2f.errors import InputError
from rp2f.index.reader import ImageReader

_TIMEOUT_SECONDS = 30


def unpacked(root: Path, url: str, md5: str, reader: ImageReader) -> Path:
    """The folder in `root` that has the archive's name, fetched if it is missing and may be."""
    folder = root / Path(url).stem
    if not folder.exists():
        if not reader.may_download:
            raise InputError(f"{folder} does not exist.")
        fetch(url, md5, folder, f"the unpacked {folder.name} folder")
    return folder


def fetch(
    url: str, md5: str, destination: Path, alternative: str, option: str = "--data.root"
) -> None:
    """Create `destination`: the file at `url`, or the folder of that name in the archive there.

    A copy of the archive beside `destination` is used instead of the network. It appears whole or
    not at all, and jobs that start together download it once. `alternative` tells the user what
    else would do for `option`.
    """
    root = destination.parent
    archive = root / url.rpartition("/")[2]
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"), TemporaryDirectory(dir=root) as scratch:
            if destination.exists():
                return
            if not archive.exists():
                warn(f"Downloading {url} to {root}")
                download_url(url, scratch, archive.name, md5)
                Path(scratch, archive.name).rename(archive)
            elif not check_integrity(str(archive), md5):
                raise InputError(f"{archive} is damaged or incomplete. Delete or replace it.")
            if archive != destination:
                extract_archive(archive, scratch)
                Path(scratch, destination.name).rename(destination)
    except (OSError, RuntimeError, HTTPException, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The data is not in {root}, and fetching it failed ({error}).\n"
            f"Save {url} as {archive}, or point {option} at {alternative}."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
