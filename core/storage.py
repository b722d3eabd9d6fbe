"""Places to keep files: local paths, and fsspec URLs behind the few methods of `Path` that object stores can offer."""

import contextlib
import getpass
import hashlib
import os
import posixpath
import re
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.cached import CachingFileSystem

from .credentials import PASSWORD, credentials_in, hide_credentials
from .errors import UserError

# `Path("s3://bucket")` has lost a slash, and is still meant as a URL. A single letter is a Windows drive.
SCHEME = re.compile(r"(?P<chain>(?:\w+::)*)(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]+)://?")
QUERY = re.compile(r"\?[\w.-]+=.*")
SCRATCH_OWNER = re.compile(r"(?:\.draft-)?(\d+)-")
SCRATCH_LIFETIME = 24 * 3600  # seconds; time to rescue a checkpoint that could not be uploaded
SCHEME_ALIASES = {"s3a": "s3", "gcs": "gs", "az": "abfs"}
OBJECT_STORES = ("s3", "gs", "abfs")  # an object appears there whole, or not at all
DRIVERS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}  # by scheme: the package, and our extra that brings it
S3_PART_SIZE = 8 * 2**20  # s3fs's own default holds ten parts of 50 MB in memory
S3_MAX_PARTS = 10_000
RETRY_PAUSES = (0.25, 1.0)  # seconds; enough for a dropped connection, and short enough for a prompt error
T = TypeVar("T")


class StorageError(UserError):
    """A URL cannot be read or written."""


@dataclass(frozen=True)
class Listing:
    """The names in a folder, sorted."""

    files: list[str]
    folders: list[str]


@dataclass(frozen=True, repr=False)
class Url:
    """A file or folder behind fsspec. It prints without credentials, and no name in it is read as a glob pattern.

    Reading something that is not there raises `FileNotFoundError`. Every other failure is a `StorageError`.
    """

    address: str  # as the user gave it
    parts: tuple[str, ...] = ()  # names below that address

    def __truediv__(self, name: str) -> "Url":
        return Url(self.address, (*self.parts, *name.split("/")))

    def __str__(self) -> str:
        return hide_credentials(self.full_address)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    @property
    def full_address(self) -> str:
        """With the credentials, so not for messages."""
        location, query = _split_query(self.address)
        return posixpath.join(location, *self.parts) + query

    @property
    def scheme(self) -> str:
        scheme = self.address.partition("://")[0].rpartition("::")[2]
        return SCHEME_ALIASES.get(scheme, scheme)

    @property
    def key(self) -> str:
        """The same text for every spelling of this place."""
        location, _ = _split_query(PASSWORD.sub("://", self.full_address))
        return f"{self.scheme}://{posixpath.normpath(location.partition('://')[2]).strip('/')}"

    @property
    def bucket(self) -> str:
        """The bucket or host: what is reachable or unreachable as a whole."""
        return "/".join(self.key.split("/")[:3])

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "Url":
        if self.parts:
            return Url(self.address, self.parts[:-1])
        location, query = _split_query(self.address)
        head, _, path = location.partition("://")
        return Url(f"{head}://{posixpath.dirname(path.rstrip('/'))}{query}")

    def with_name(self, name: str) -> "Url":
        folder = self.parent
        return Url(folder.address, (*folder.parts, name))

    def exists(self) -> bool:
        return self._entry_type() is not None

    def is_file(self) -> bool:
        return self._entry_type() == "file"

    def entries(self) -> dict[str, dict[str, Any]]:
        """fsspec's description of each thing in this folder, by name. A folder that is not there is empty."""

        def list_entries(fs: fsspec.AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
            found = {entry["name"].rstrip("/"): entry for entry in fs.ls(path, detail=True)}
            return {posixpath.basename(name): entry for name, entry in found.items() if name != path}

        try:
            return self._with_retries("read", list_entries)
        except FileNotFoundError:
            return {}

    def read_bytes(self) -> bytes:
        return self._with_retries("read", lambda fs, path: fs.cat_file(path))

    def download(self, target: Path) -> None:
        def get(fs: fsspec.AbstractFileSystem, path: str) -> None:
            size = fs.size(path)
            fs.get_file(path, str(target), **self._transfer_options(size))
            if size not in (None, target.stat().st_size):
                raise OSError("only a part of it arrived")

        self._with_retries("download", get)

    def upload(self, content: bytes | Path) -> None:
        """Writes these bytes, or this local file's. A failure leaves what was there before."""

        def put(fs: fsspec.AbstractFileSystem, path: str) -> None:
            if self.scheme in OBJECT_STORES:
                self._put(fs, path, content)
                return
            # Other file systems keep the part that was written before an error.
            folder, name = posixpath.split(path)
            draft = posixpath.join(folder, f".draft-{secrets.token_hex(4)}-{name}")
            fs.makedirs(folder, exist_ok=True)
            try:
                self._put(fs, draft, content)
                _move(fs, draft, path)
            except BaseException as error:
                with contextlib.suppress(Exception):
                    fs.rm_file(draft)
                if not isinstance(error, NotImplementedError):
                    raise
                self._put(fs, path, content)  # it can neither rename nor copy

        try:
            self._with_retries("write", put)
        except FileNotFoundError as error:
            raise self._storage_error("write", error) from None

    def check_writable(self) -> None:
        """Raises now what an upload to this file would raise later, such as for credentials that may only read."""
        probe = self.with_name(f".probe-{self.name}")
        probe.upload(b"")
        with contextlib.suppress(StorageError):
            probe.unlink(missing_ok=True)

    def copy(self, target: "Url") -> None:
        """Within one file system, which does the work itself if it can."""
        if self.scheme in OBJECT_STORES:
            self._with_retries("copy", lambda fs, path: fs.cp_file(path, target._connect()[1]))
            return
        with local_file(self) as file:
            target.upload(file)

    def rename(self, target: "Url") -> None:
        """On an object store, this is a copy and a deletion."""
        self._with_retries("move", lambda fs, path: _move(fs, path, target._connect()[1]))

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._with_retries("delete", lambda fs, path: fs.rm_file(path))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def _entry_type(self) -> str | None:
        try:
            return self._with_retries(
                "read", lambda fs, path: fs.info(path)["type"]
            )  # `fs.exists` takes any failure for a no
        except FileNotFoundError:
            return None

    def _put(self, fs: fsspec.AbstractFileSystem, path: str, content: bytes | Path) -> None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        if isinstance(content, bytes):
            fs.pipe_file(path, content)
        else:
            fs.put_file(str(content), path, **self._transfer_options(size))
        fs.invalidate_cache()
        if fs.size(path) != size:
            raise OSError("only a part of it arrived")

    def _transfer_options(self, size: int) -> dict[str, int]:
        return {"chunksize": max(S3_PART_SIZE, size // S3_MAX_PARTS + 1)} if self.scheme == "s3" else {}

    def _connect(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if self.scheme not in fsspec.available_protocols() and self.scheme not in fsspec.registry:
            raise StorageError(f"{self}: fsspec knows no scheme {self.scheme}://. Give a path, or a URL such as s3://.")
        try:
            fs, path = fsspec.core.url_to_fs(self.address)
        except ImportError as error:
            advice = f"{error}."
            if self.scheme in DRIVERS:
                package, extra = DRIVERS[self.scheme]
                advice = f"Run `pip install {package}`, or in Reprise's folder `pip install '.[{extra}]'`."
            raise StorageError(f"{self} needs a driver that is not installed. {advice}") from None
        if isinstance(fs, CachingFileSystem):
            raise StorageError(f"{self} goes through a cache, which would hide newer files. Give the plain URL.")
        return fs, posixpath.join(path.rstrip("/"), *self.parts)

    def _with_retries(self, verb: str, operation: Callable[[fsspec.AbstractFileSystem, str], T]) -> T:
        pauses = list(RETRY_PAUSES)
        while True:
            fs = None
            try:
                fs, path = self._connect()
                fs.invalidate_cache()  # another machine may have written since the last listing
                return operation(fs, path)
            except StorageError:
                raise
            except FileNotFoundError as error:
                if "bucket does not exist" in str(error):
                    raise self._storage_error(verb, error) from None
                raise
            except Exception as error:  # drivers have no common base class for their errors
                if fs is not None:
                    fs.clear_instance_cache()  # so that the next try has a new connection
                if not pauses or isinstance(error, PermissionError):
                    raise self._storage_error(verb, error) from None
                time.sleep(pauses.pop(0))

    def _storage_error(self, verb: str, error: Exception) -> StorageError:
        cause = str(error).rstrip(".") or type(error).__name__
        for secret in credentials_in(self.address):
            for piece in filter(None, secret.split("/")):  # a driver may quote the URL up to a slash
                cause = cause.replace(piece, "***")
        return StorageError(f"Cannot {verb} {self}: {cause}. Check the URL, the credentials and the connection.")


Place = Path | Url
PlaceName = str | os.PathLike[str] | Url


def locate(name: PlaceName) -> Place:
    """What a path, `~/path` or URL stands for. Nothing is read or made yet."""
    if isinstance(name, Url):
        return name
    text = os.fspath(name)
    match = SCHEME.match(text)
    if match is None:
        return Path(os.path.expanduser(text))
    scheme = match["scheme"].lower()
    if scheme in ("file", "local") and not match["chain"]:
        return Path(fsspec.core.strip_protocol(scheme + text[match.end("scheme") :]))
    return Url(f"{match['chain']}{scheme}://{text[match.end() :]}")


def full_name(place: Place) -> str:
    """The text that `locate` turns into this place."""
    return place.full_address if isinstance(place, Url) else str(place)


def key_of(place: Place) -> str:
    """The same text for every spelling of one place."""
    return place.key if isinstance(place, Url) else place.resolve().as_posix()


def is_writable(folder: Place) -> bool:
    """Whether this process may put files in the folder, which need not exist yet."""
    if isinstance(folder, Url):
        try:
            (folder / "file").check_writable()
        except StorageError:
            return False
        return True
    folder = folder.absolute()
    return os.access(next(path for path in (folder, *folder.parents) if os.path.exists(path)), os.W_OK)


def list_folder(folder: Place) -> Listing:
    """A folder that is not there is empty."""
    if isinstance(folder, Url):
        is_folder = {name: entry["type"] == "directory" for name, entry in folder.entries().items()}
    else:
        try:
            is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
        except (FileNotFoundError, NotADirectoryError):
            is_folder = {}
        except OSError as error:
            raise UserError(f"Cannot read {folder}: {error.strerror}. Choose a folder that you may read.") from None
    names = sorted(is_folder)
    return Listing([name for name in names if not is_folder[name]], [name for name in names if is_folder[name]])


@contextlib.contextmanager
def local_file(place: Place) -> Iterator[Path]:
    """Yields a local file itself, or a temporary download of a URL."""
    if isinstance(place, Path):
        yield place
        return
    with scratch_folder() as scratch:
        place.download(scratch / place.name)
        yield scratch / place.name


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new local folder, and deletes it afterwards."""
    folder = scratch_path("folder")
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def scratch_path(name: str) -> Path:
    """A new local path that ends in `name`. It is not in the temporary folder, which is often held in memory.

    What a process leaves at such paths is deleted by another, a day later.
    """
    folder = _private_root() / f"scratch-{socket.gethostname()}"
    folder.mkdir(exist_ok=True)
    _delete_abandoned(folder)
    return folder / f"{os.getpid()}-{secrets.token_hex(4)}-{name}"


def _delete_abandoned(folder: Path) -> None:
    for path in folder.iterdir():
        match = SCRATCH_OWNER.match(path.name)
        if match is None or _is_running(int(match[1])):
            continue
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime < SCRATCH_LIFETIME:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _is_running(process_id: int) -> bool:
    if os.name != "posix":  # on Windows, `os.kill` would end it
        return True
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def private_folder(place: Place) -> Path:
    """A folder on this machine for what belongs to `place`. It is the same each time, and closed to other users."""
    folder = _private_root() / hashlib.sha256(os.fsencode(key_of(place))).hexdigest()[:16]
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _private_root() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "reprise-storage")
    with contextlib.suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(root, os.W_OK):
        return root
    # Containers and compute nodes often have a home folder that is read-only.
    user = os.getuid() if os.name == "posix" else getpass.getuser()
    root = Path(tempfile.gettempdir(), f"reprise-storage-{user}")
    root.mkdir(mode=0o700, exist_ok=True)
    if os.name == "posix" and root.lstat().st_uid != user:
        raise UserError(f"{root} belongs to another user. Set XDG_CACHE_HOME to a folder that you may write to.")
    return root


def _move(fs: fsspec.AbstractFileSystem, source: str, target: str) -> None:
    if type(fs).mv is not fsspec.AbstractFileSystem.mv and not fs.async_impl:
        fs.mv(source, target)  # the driver's own rename
    else:
        fs.cp_file(source, target)  # the generic `mv` would expand glob characters
        fs.rm_file(source)


def _split_query(address: str) -> tuple[str, str]:
    query = QUERY.search(address)
    return (address, "") if query is None else (address[: query.start()], query[0])
