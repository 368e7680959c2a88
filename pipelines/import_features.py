"""`vidlang import` as a script, with the same arguments."""

import sys

from vidlang.cli import main

if __name__ == "__main__":
    sys.exit(main(["import", *sys.argv[1:]]))
