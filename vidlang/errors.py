"""Errors that a user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message names the cause and the remedy, and is shown without a traceback."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that does not exist; it lists those that do."""
    names = sorted(valid)
    hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, names, n=1))
    return UserError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(names) or 'none'}.")
