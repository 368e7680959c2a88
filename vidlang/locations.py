"""File paths as text that Parquet and JSON can hold."""

import os
import re
from urllib.parse import quote_from_bytes, unquote_to_bytes

_ESCAPED = "file://"
_MEMBER = re.compile(r"subfile,,start,(\d+),end,(\d+),,:(.+)", re.DOTALL)


def to_location(path: str) -> str:
    """An absolute path as valid Unicode: itself, or a `file://` URL if its name has bytes that are not UTF-8."""
    return path if printable(path) == path else _ESCAPED + quote_from_bytes(os.fsencode(path))


def to_path(location: str) -> str:
    """The inverse of `to_location`."""
    if location.startswith(_ESCAPED):
        return os.fsdecode(unquote_to_bytes(location.removeprefix(_ESCAPED)))
    return location


def to_member(path: str, start: int, end: int) -> str:
    """The location of bytes `start` to `end` (exclusive) of a file, such as a tar member, in FFmpeg's own form."""
    return f"subfile,,start,{start},end,{end},,:{to_location(path)}"


def split_member(location: str) -> tuple[str, int, int] | None:
    """The inverse of `to_member`: the file's path and the byte range. None for the location of a whole file."""
    match = _MEMBER.fullmatch(location)
    return (to_path(match[3]), int(match[1]), int(match[2])) if match else None


def printable(name: str) -> str:
    """A file name with its undecodable bytes written as `\\xNN`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_of(location: str) -> str:
    """The path of the file, or of the one that holds the member."""
    member = split_member(location)
    return member[0] if member else to_path(location)


def exists(location: str) -> bool:
    return os.path.exists(file_of(location))
