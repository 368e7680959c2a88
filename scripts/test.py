"""Install vidlang and its test tools into `.venv`, and run the tests. Arguments go to pytest."""

import os
import sys

from environment import ROOT, hand_over, install

if __name__ == "__main__":
    install("[dev]")
    os.chdir(ROOT)
    hand_over("-m", "pytest", *sys.argv[1:])
