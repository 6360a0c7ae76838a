"""Reruns the papers' tables and figures. The same as `rhotl reproduce`."""

import sys

from rhotl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["reproduce", *sys.argv[1:]]))
