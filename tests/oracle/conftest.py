"""Fixtures that several test files share."""

import socket
import subprocess
import time

import pytest
from judges import OLLAMA


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """The environment of a server of our own, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    home = tmp_path_factory.mktemp("ollama")
    environment = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with (home / "log").open("w") as log:
        server = subprocess.Popen([OLLAMA, "serve"], env=environment, stdout=log, stderr=log)
    try:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield environment
    finally:
        server.terminate()
        server.wait()
