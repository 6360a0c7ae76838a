"""Labels texts, or every row of a table. The same as `rhotl predict`."""

import sys

from rhotl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
