"""`python -m tapegrad`."""

import sys

from ._cli import main

sys.exit(main())
