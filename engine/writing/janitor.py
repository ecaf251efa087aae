"""A helper process: removes a scratch folder when its input closes, as it does even if the worker is killed."""

import os
import shutil
import sys

if __name__ == "__main__":
    shutil.rmtree(os.fsdecode(sys.stdin.buffer.read()), ignore_errors=True)
