import sys

from mutant_nb.cli import main

sys.exit(main())
