"""Induces or audits a list of polar words. The same as `rhotl lexicon`."""

import sys

from rhotl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["lexicon", *sys.argv[1:]]))
