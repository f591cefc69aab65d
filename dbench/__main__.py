import sys

from dbench.cli.main import main

sys.exit(main())
