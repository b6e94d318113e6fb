import sys

from eagerdbg.cli import main

sys.exit(main())
