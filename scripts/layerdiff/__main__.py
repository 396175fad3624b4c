"""The `layerdiff` command of a pip installation, which hands over to the native binary."""

import os
import signal
import sys

from layerdiff._paths import command


def main() -> None:
    # Python ignores these, and a recorded program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(command(), ["layerdiff", *sys.argv[1:]])


if __name__ == "__main__":
    main()
