"""Unpacks a .tar or .zip as it was downloaded, into a temporary folder and within the limits."""

from __future__ import annotations

import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opregistry.errors import FileError
from opregistry.io import limits
from opregistry.io.files import inside, read_bytes, reading
from opregistry.io.numpy_files import ZIP

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
# How a packed file begins. A tar is known further in.
_COMPRESSED = (b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\0")
_NOT_READ = {b"7z\xbc\xaf\x27\x1c": "7-Zip", b"Rar!\x1a\x07": "RAR", b"\x28\xb5\x2f\xfd": "Zstandard"}
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)
_CHUNK = 1 << 20


def is_packed(head: bytes) -> bool:
    """Browsers and wget add to a download's name, and MXNet's model server calls its zips .model and .mar."""
    return head.startswith((ZIP, *_COMPRESSED, *_NOT_READ)) or head[257:262] == b"ustar"


def split_at_archive(path: Path) -> tuple[Path, Path] | None:
    """`zoo.tar/det` is the archive `zoo.tar`, and `det` inside it."""
    for archive in (path, *path.parents):
        is_named = archive.name.lower().endswith(SUFFIXES)
        if archive.is_file() and (is_named or (archive != path and is_packed(read_bytes(archive, 512)))):
            return archive, path.relative_to(archive)
    return None


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """A folder of plain files, which lasts as long as the block."""
    head = read_bytes(archive, 512)
    for start, kind in _NOT_READ.items():
        if head.startswith(start):
            raise FileError(f"{archive} is packed with {kind}. Unpack it yourself.")
    with reading(archive), tempfile.TemporaryDirectory(prefix="opregistry-") as name:
        folder = Path(name).resolve()
        try:
            (_unpack_zip if head.startswith(ZIP) else _unpack_tar)(archive, _Destination(archive, folder))
        except _DAMAGE as error:
            is_no_tar = "could not be opened" in str(error)
            if is_no_tar and head.startswith(_COMPRESSED):
                raise FileError(
                    f"{archive} is compressed, and is damaged or holds no tar. Decompress it yourself."
                ) from None
            cause = "it is neither a tar nor a zip file" if is_no_tar else error
            raise FileError(f"The archive {archive} is damaged or cut short: {cause}.") from None
        except OSError as error:
            raise FileError(
                f"Cannot unpack {archive} into {folder.parent}: {error.strerror or error}."
            ) from None
        yield folder


class _Destination:
    """Checks each member before it is written."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.folder = folder
        self._most_bytes = limits.FREELY_UNPACKED_BYTES + limits.MOST_COMPRESSION * archive.stat().st_size
        self._bytes = self._members = 0

    def admit(self, name: str, size: int) -> Path:
        self._members += 1
        limits.check_count(self._members, limits.MOST_ARCHIVE_MEMBERS, "members")
        self.count_bytes(size)
        if (place := inside(self.folder, name, None)) is None:
            raise limits.LimitError(f"its member {name!r} leads outside the archive")
        limits.check_nesting(len(place.relative_to(self.folder).parts), things="folders")
        return place

    def count_bytes(self, size: int) -> None:
        self._bytes += abs(size)
        limits.check_count(self._bytes, self._most_bytes, "unpacked bytes")


def _unpack_zip(archive: Path, destination: _Destination) -> None:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            # Some Windows tools write backslashes.
            member.filename = member.filename.replace("\\", "/")
            destination.admit(member.filename, member.file_size)
            # zipfile sets no bound on what the other methods put out at once.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise limits.LimitError(
                    f"{member.filename!r} is encrypted or not deflated; unpack it yourself"
                )
        opened.extractall(destination.folder, [each for each in opened.infolist() if each.filename])


def _unpack_tar(archive: Path, destination: _Destination) -> None:
    class Member(tarfile.TarInfo):
        def _proc_member(self, opened: tarfile.TarFile) -> Any:
            """tarfile's hook for each header, before it reads a long name or the like into memory."""
            if not self.isreg():
                limits.check_count(abs(self.size), _CHUNK, "bytes in one header")
                destination.count_bytes(self.size)
            return super()._proc_member(opened)  # type: ignore[misc]

    if not hasattr(tarfile, "data_filter"):
        raise limits.LimitError("Python unpacks a tar archive safely from 3.11.4 on; unpack it yourself")
    links = {}
    with tarfile.open(archive, tarinfo=Member) as opened:
        for member in opened:
            place = destination.admit(member.name, member.size)
            try:
                tarfile.data_filter(member, str(destination.folder))
            except tarfile.FilterError:
                raise limits.LimitError(f"its member {member.name!r} is a device, or leads outside") from None
            if member.issym() or member.islnk():
                start = place.parent if member.issym() else destination.folder
                links[place] = (start / member.linkname).resolve()
            else:
                opened.extract(member, destination.folder, set_attrs=False, filter="data")
        # The compressor's checksum comes last, and tarfile stops short of it.
        while opened.fileobj and (rest := opened.fileobj.read(_CHUNK)):
            destination.count_bytes(len(rest))
    # With no symbolic link on disk, no member can be written through one.
    for place, target in links.items():
        if target.is_file() and not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            os.link(target, place)
