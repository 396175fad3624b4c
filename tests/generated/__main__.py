import sys

from .scoring import main

if __name__ == "__main__":
    sys.exit(main())
