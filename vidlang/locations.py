"""File paths as text that Parquet and JSON can hold."""

import os
from urllib.parse import quote_from_bytes, unquote_to_bytes

_ESCAPED = "file://"


def to_location(path: str) -> str:
    """An absolute path as valid Unicode: itself, or a `file://` URL if its name has bytes that are not UTF-8."""
    return path if printable(path) == path else _ESCAPED + quote_from_bytes(os.fsencode(path))


def to_path(location: str) -> str:
    """The inverse of `to_location`."""
    if location.startswith(_ESCAPED):
        return os.fsdecode(unquote_to_bytes(location.removeprefix(_ESCAPED)))
    return location


def printable(name: str) -> str:
    """A file name with its undecodable bytes written as `\\xNN`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
