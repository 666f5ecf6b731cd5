"""The `balance-sim` process."""

import gc
import os
import sys


def main() -> None:
    # Imports and runs make many objects and few cycles, so collecting at Python's usual rate finds next to nothing.
    gc.set_threshold(100_000)
    # OpenBLAS's threads spin as they start, and our matrices are small. Pydantic would search all packages for plugins.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # users' names, in any locale
    from simulator import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # spares the collections at exit


if __name__ == "__main__":
    main()
