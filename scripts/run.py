"""Install vidlang into `.venv` and run the whole job.

    python3 scripts/run.py [SOURCE] [options of `vidlang run`]

Without a SOURCE it runs the demo. The corpus goes to `out/<the source's name>` unless `--out` is given.
"""

import sys
from pathlib import Path

from environment import hand_over, install

if __name__ == "__main__":
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        sys.exit(print(__doc__))
    source = arguments[0] if arguments and not arguments[0].startswith("-") else None
    out = Path("out", Path(source).resolve().stem if source else "demo")
    install()
    hand_over("-m", "vidlang", "run" if source else "demo", f"--out={out}", *arguments)  # the last --out counts
