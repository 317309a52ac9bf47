"""Fixtures that several test files share."""

import pytest
from judges import OLLAMA
from servers import free_port, serving


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """The environment of a server of our own, on loopback."""
    home, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with serving([OLLAMA, "serve"], f"http://{address}/", home / "log", environment):
        yield environment
