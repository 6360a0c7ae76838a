"""Shows why each text got its label. The same as `rhotl explain`."""

import sys

from rhotl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["explain", *sys.argv[1:]]))
