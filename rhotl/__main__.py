import sys

from rhotl.cli.main import main

sys.exit(main())
