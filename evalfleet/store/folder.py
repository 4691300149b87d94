"""A folder on a local or shared disk, or in S3, with atomic writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs

from evalfleet.errors import BadInput
from evalfleet.system.paths import user_path


class Folder:
    """Names are relative to the folder, with forward slashes. Failures are `OSError`."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self.is_local = "://" not in self.location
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
        return self._files.open_input_file(self.path(name))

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

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self.path(name))

    def delete_drafts(self) -> None:
        """Removes what a killed writer left behind."""
        for name in self.names():
            if name.startswith(".draft-"):
                self.delete(name)
