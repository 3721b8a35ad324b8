"""`python app.py` is the whole product. The installed command `terrarium` is the same program."""

import sys

from cli import main

if __name__ == "__main__":
    sys.exit(main())
