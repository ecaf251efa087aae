import subprocess
import threading

import pytest

from support import leaks


def test_a_thread_that_is_left_running_fails_the_test():
    done = threading.Event()
    with pytest.raises(AssertionError, match="the thread forgotten"), leaks.forbidden(0):
        threading.Thread(target=done.wait, name="forgotten").start()
    done.set()


def test_a_process_that_is_left_running_fails_the_test():
    with pytest.raises(AssertionError, match="the process sleep 60"), leaks.forbidden(0.1):
        forgotten = subprocess.Popen(["sleep", "60"])
    forgotten.kill()
    forgotten.wait()
