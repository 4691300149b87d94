"""A folder on a local or shared disk, or in S3, with atomic writes."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.fs

from evalfleet.errors import BadInput
from evalfleet.system.paths import user_path

if TYPE_CHECKING:
    from evalfleet.store.s3 import Bucket

_AT_ONCE = 32


class Folder:
    """Names are relative to the folder, with forward slashes. Failures are `OSError`."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self.is_local = "://" not in self.location
        self._fetched: dict[str, Path] = {}
        if self.is_local:
            self.location = self._root = str(user_path(self.location).absolute())
            self._files = pyarrow.fs.LocalFileSystem()
            return
        if "@" in self.location.split("/")[2]:
            raise BadInput("The results address holds credentials. Put them in the AWS_* variables instead.")
        try:
            self._files, root = pyarrow.fs.FileSystem.from_uri(self.location)
        except (OSError, ValueError) as error:
            raise BadInput(f"Cannot use {self.location}: {error}") from None
        self._root = root.rstrip("/")

    def child(self, name: str) -> "Folder":
        return Folder(self.child_location(name))

    def child_location(self, name: str) -> str:
        address, mark, query = (self.location, "", "") if self.is_local else self.location.partition("?")
        return f"{address.rstrip('/')}/{name}{mark}{query}"

    def is_within(self, other: "Folder") -> bool:
        resolve = Path.resolve if self.is_local else Path
        same_store = self.is_local == other.is_local
        return same_store and resolve(Path(self._root)).is_relative_to(resolve(Path(other._root)))

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def exists(self, name: str) -> bool:
        return bool(self._files.get_file_info(self.path(name)).type != pyarrow.fs.FileType.NotFound)

    def names(self, under: str = "") -> list[str]:
        """The files and folders directly under a subfolder, sorted."""
        selector = pyarrow.fs.FileSelector(self.path(under).rstrip("/"), allow_not_found=True)
        prefix = f"{under}/" if under else ""
        return sorted(prefix + entry.base_name for entry in self._files.get_file_info(selector))

    def read(self, name: str) -> bytes | None:
        if name in self._fetched:
            return self._fetched[name].read_bytes()
        try:
            while True:
                with self.open(name) as file:
                    content = bytes(file.read())
                # S3 is asked for a size and then for that many bytes. A write in between cuts the text short.
                if self.is_local or self._files.get_file_info(self.path(name)).size in (len(content), None):
                    return content
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> Any:
        if name in self._fetched:
            return pa.OSFile(str(self._fetched[name]))
        return self._files.open_input_file(self.path(name))

    def fetch(self, names: Iterable[str]) -> None:
        """Keeps copies of remote files that never change, so that each is asked for only once."""
        if self._is_s3 and (missing := [name for name in names if name not in self._fetched]):
            bucket = self._bucket
            with ThreadPoolExecutor(_AT_ONCE) as readers:
                contents = readers.map(lambda name: bucket.get(self.path(name))[0], missing)
                for name, content in zip(missing, contents, strict=True):
                    self.keep_copy(name, content)

    def keep_copy(self, name: str, content: bytes | pa.Buffer) -> None:
        if self._is_s3:
            # Without room for it, the file is just read again.
            with suppress(OSError):
                (copy := Path(self._copies.name) / uuid.uuid4().hex).write_bytes(content)
                self._fetched[name] = copy

    def replace_if(self, name: str, may_go: Callable[[bytes | None], bool], content: bytes) -> bool:
        """Writes if what is there may go. On S3, not if another has written since that was read."""
        if not self._is_s3:
            if allowed := may_go(self.read(name)):
                self.write(name, content)
            return allowed
        try:
            there, tag = self._bucket.get(self.path(name))
        except FileNotFoundError:
            return may_go(None) and self._bucket.put_if(self.path(name), content, None)
        return may_go(there) and self._bucket.put_if(self.path(name), content, tag)

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        if self.is_local:
            with self.writing(name) as file:
                file.write(content)
        else:
            # An object appears whole or not at all.
            with self._files.open_output_stream(self.path(name)) as file:
                file.write(content)

    @contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        """A file that takes its name only once it is whole."""
        draft = f".draft-{uuid.uuid4().hex}"
        try:
            if self.is_local:
                Path(self._root).mkdir(parents=True, exist_ok=True)
                with Path(self.path(draft)).open("wb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
            else:
                with self._files.open_output_stream(self.path(draft)) as file:
                    yield file
            self.move(draft, name)
        except BaseException:
            with suppress(OSError):
                self.delete(draft)
            raise

    def move(self, name: str, new_name: str) -> None:
        if self.is_local:
            Path(self.path(new_name)).parent.mkdir(exist_ok=True)
        self._files.move(self.path(name), self.path(new_name))

    def delete(self, *names: str) -> None:
        for name in names:
            if copy := self._fetched.pop(name, None):
                copy.unlink(missing_ok=True)
        if self._is_s3 and len(names) > 1:
            # Not every store that speaks S3 deletes in bulk.
            with suppress(OSError):
                self._bucket.delete([self.path(name) for name in names])
                return
        for name in names:
            with suppress(FileNotFoundError):
                self._files.delete_file(self.path(name))

    def delete_drafts(self) -> None:
        """Removes what a killed writer left behind."""
        for name in self.names():
            if name.startswith(".draft-"):
                self.delete(name)

    @property
    def _is_s3(self) -> bool:
        return self.location.startswith("s3://")

    @cached_property
    def _bucket(self) -> "Bucket":
        from evalfleet.store.s3 import Bucket

        return Bucket(self._files, _AT_ONCE)

    @cached_property
    def _copies(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="evalfleet-parts-", ignore_cleanup_errors=True)
