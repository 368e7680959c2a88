"""Errors that a user can mend."""

import difflib
import errno
import os
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message names the cause and the remedy, and is shown without a traceback."""


def explain(error: Exception, path: object = None) -> str:
    """An error's message; for one of the system's, with the path and what to do."""
    if not isinstance(error, OSError) or not error.errno:
        return str(error)
    place = error.filename or path
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = "Free some space; the same command goes on from here." if full else "Check the path and its permissions."
    return f"{f'{place}: ' if place else ''}{os.strerror(error.errno)}. {remedy}"


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that does not exist; it lists those that do."""
    names = sorted(valid)
    hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, names, n=1))
    return UserError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(names) or 'none'}.")
