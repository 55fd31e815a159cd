import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working folder first, where the user's `signal.py` would hide Python's.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    from autograd_fix.cli import main

    main()
