"""The command `rote`, which becomes the executable."""

import os
import sys

from .child import EXECUTABLE


def main() -> None:
    os.execv(EXECUTABLE, ["rote", *sys.argv[1:]])


if __name__ == "__main__":
    main()
