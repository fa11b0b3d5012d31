"""download.py URL PATH [--unpack]: fetch a file, or a .tar.gz of one folder. PATH appears only when whole."""

import gzip
import http.client
import shutil
import signal
import sys
import tarfile
import urllib.request
import zlib
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from asrtool.files import scratch_folder

TIMEOUT_SECONDS = 60


def unpack(stream: gzip.GzipFile, directory: Path) -> None:
    """Write the archive's plain files, without their top folder. Links are left out."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in tqdm(archive, desc="Downloading", unit=" files", disable=None, leave=False):
            name = PurePosixPath(member.name)
            if member.isfile() and (source := archive.extractfile(member)):
                if name.is_absolute() or ".." in name.parts or len(name.parts) < 2:
                    raise tarfile.TarError(f"{name} is outside the archive's top folder")
                path = directory.joinpath(*name.parts[1:])
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
    stream.read()  # gzip checks the length and the checksum at the very end


def save(reply: http.client.HTTPResponse, path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(reply, file)
    if reply.length:
        raise EOFError(f"its last {reply.length} bytes did not come")


def download(url: str, path: Path, is_archive: bool) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with (
            scratch_folder(path.parent) as scratch,
            urllib.request.urlopen(url, None, TIMEOUT_SECONDS) as reply,
        ):
            if is_archive:
                unpack(gzip.GzipFile(fileobj=reply), scratch / path.name)
            else:
                save(reply, scratch / path.name)
            (scratch / path.name).rename(path)
    except (OSError, EOFError, ValueError, zlib.error, tarfile.TarError, http.client.HTTPException) as error:
        by_hand = (
            "get the corpus yourself and name it with --corpus DIR" if is_archive else f"save it as {path}"
        )
        sys.exit(f"error: could not download {url}: {error}; run this again, or {by_hand}")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))  # Ctrl-C tidies up, with no traceback
    download(sys.argv[1], Path(sys.argv[2]), "--unpack" in sys.argv[3:])
