"""Immutable Parquet files on a file system that may lack rename.

A file counts once its footer is there, since that is written last. Names sort by age.
"""

import contextlib
import json
import secrets
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from vidlang.errors import UserError, explain

_KEY = b"vidlang"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._files = pyarrow.fs.SubTreeFileSystem(root.as_posix(), pyarrow.fs.LocalFileSystem())

    def listing(self, folder: str, recursive: bool = False) -> list[str]:
        """The Parquet files in `folder`, oldest first, finished or not."""
        found = self._files.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=recursive))
        return sorted(info.path for info in found if info.extension == "parquet" and info.base_name[0].isdigit())

    def write(self, folder: str, table: pa.Table, about: Any, after: str = "", group_rows: int | None = None) -> str:
        """Add a file with `about` as JSON in its footer. It is newer than the file `after`, whatever the clock says."""
        moment = max(time.time_ns(), int(Path(after).name.split("-")[0]) + 1 if after else 0)
        name = f"{folder}/{moment:020d}-{secrets.token_hex(4)}.parquet"
        # Built in memory, because a writer that fails midway still closes its file with a valid footer.
        buffer = pa.BufferOutputStream()
        plain = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        with pq.ParquetWriter(
            buffer,
            table.schema.remove_metadata(),
            compression=dict.fromkeys(plain, "zstd"),  # float16 vectors hardly compress
            use_dictionary=plain,
            write_statistics=plain,
            write_page_checksum=True,
        ) as writer:
            writer.write_table(table, row_group_size=group_rows)
            writer.add_key_value_metadata({_KEY: json.dumps(about)})
        self._files.create_dir(folder)
        try:
            with self._files.open_output_stream(name) as file:
                file.write(buffer.getvalue())
        except OSError as error:
            with contextlib.suppress(OSError):
                self.delete(name)
            raise UserError(explain(error, self.root / folder)) from error
        return name

    def about(self, name: str) -> Any:
        """What `write` put in the footer, or None if the file is unfinished."""
        try:
            return json.loads(pq.read_metadata(name, filesystem=self._files).metadata[_KEY])
        except (pa.ArrowInvalid, FileNotFoundError):
            return None

    def newest(self, folder: str) -> tuple[str, Any] | None:
        """The name and footer of the newest finished file."""
        return next(((name, about) for name in reversed(self.listing(folder)) if (about := self.about(name))), None)

    def replace(self, folder: str, table: pa.Table, about: Any) -> str:
        """Add the file that `newest` returns from now on."""
        return self.write(folder, table, about, after=max(self.listing(folder), default=""))

    def open(self, name: str) -> pq.ParquetFile:
        return pq.ParquetFile(name, filesystem=self._files, page_checksum_verification=True)

    def delete(self, name: str) -> None:
        self._files.delete_file(name)

    def size(self, names: list[str]) -> int:
        return sum(info.size for info in self._files.get_file_info(names))
