"""A new user's first command, and then the commands that it prints.

tests/installs/run runs this file on each installed program.
"""

import os
import shlex

import pytest
from judges import OLLAMA, SMOLLM2, ask_ollama, convert, run, tool

QUESTION = "What is the capital of France?"
PLACES = ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "XDG_")


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The folder, and the words of each command in the summary."""
    folder, home = tmp_path_factory.mktemp("first-run"), tmp_path_factory.mktemp("home")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(PLACES)}
    arguments = ["--model", SMOLLM2, "--outtype", "Q4_K_M", "--modelfile"]
    done = convert(*arguments, cwd=folder, env=environment | {"HOME": str(home)})
    assert (done.stdout + done.stderr).count("\n") < 15
    return folder, [shlex.split(line) for line in done.stdout.split("to run it:\n")[1].splitlines()]


def test_it_answers_in_llama_cpp(first_run):
    folder, [command, _, _] = first_run
    question = ["--single-turn", "-p", QUESTION, "--temp", 0, "-n", 40, "-c", 512]
    assert "Paris" in tool(*command, *question, cwd=folder).stdout


def test_it_answers_and_stops_in_ollama(first_run, ollama):
    folder, [_, create, (_, _, name)] = first_run
    run([OLLAMA, *create[1:]], env=ollama, cwd=folder)
    messages = [{"role": "user", "content": QUESTION}]
    options = {"temperature": 0, "num_predict": 400, "num_thread": 1}
    reply = ask_ollama(ollama, "chat", model=name, messages=messages, options=options)
    assert "Paris" in reply["message"]["content"]
    assert reply["done_reason"] == "stop"
