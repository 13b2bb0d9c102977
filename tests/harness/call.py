"""python -m tests.harness.call FILE: calls the function that the file holds, and leaves its result there."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes())()))
