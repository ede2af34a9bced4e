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

_TIMEOUT_SECONDS = 30


def fetch(url: str, md5: str, destination: Path, may_download: bool, alternative: str = "") -> Path:
    """Create `destination` if it is missing: the file at `url`, or a folder in that archive.

    A copy of the archive beside `destination` is used instead of the network. The result appears
    whole or not at all, and jobs that start together download it once. `alternative` tells the user
    what else to do if the download fails.
    """
    if destination.exists():
        return destination
    if not may_download:
        raise InputError(f"{destination} does not exist.")
    alternative = alternative or f"point --data.root at the unpacked {destination.name} folder"
    root = destination.parent
    archive = root / url.rpartition("/")[2]
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"), TemporaryDirectory(dir=root) as scratch:
            if destination.exists():  # another job has just fetched it
                return destination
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
            f"Save {url} as {archive}, or {alternative}."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    return destination
