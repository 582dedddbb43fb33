import sys

from redlock_py.cli import main

sys.exit(main())
