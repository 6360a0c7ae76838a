"""Trains Skip-gram vectors and their senses. The same as `rhotl embed`."""

import sys

from rhotl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["embed", *sys.argv[1:]]))
