"""`vidlang tokenize` as a script, with the same arguments. Named tokenize.py, it would hide the standard module."""

import sys

from vidlang.cli import main

if __name__ == "__main__":
    sys.exit(main(["tokenize", *sys.argv[1:]]))
