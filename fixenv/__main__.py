import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working folder first, where a user's own `packaging.py` would win.
    if sys.path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from fixenv.cli.main import run

    run()
