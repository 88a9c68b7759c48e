"""`python -m qpsvm` is the `qpsvm` command."""

import sys

from qpsvm.cli import main

if __name__ == "__main__":
    sys.exit(main())
