import sys

from ovbridge._cli import main

sys.exit(main())
