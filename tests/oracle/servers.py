"""Runs a judge's server on loopback for the length of a test."""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, health_url, log_path, environment=None):
    """Enters once the server answers at `health_url`."""
    with log_path.open("w") as log:
        words = [str(word) for word in command]
        server = subprocess.Popen(words, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not _answers(health_url):
            is_starting = server.poll() is None and time.monotonic() < deadline
            assert is_starting, log_path.read_text()[-3000:]
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        server.wait()


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=10):
        return True
    return False
