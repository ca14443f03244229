import sys
from pathlib import Path

if __name__ == "__main__":  # the workers of a study import this module too
    if sys.path[0] == str(Path.cwd()):  # put there by `-m`, where its files could hide libraries
        del sys.path[0]
    from cairn.cli.main import run

    run()
