"""A real multimodal model, from the Hub to files that name what is in a picture."""

import base64
import os

import pytest
from judges import OLLAMA, ask_ollama, convert, run, tool
from PIL import Image, ImageDraw

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT = "SmolVLM-256M-Instruct-Q4_K_M.gguf"
PROJECTOR = "mmproj-SmolVLM-256M-Instruct-BF16.gguf"
MODELFILE = "SmolVLM-256M-Instruct-Q4_K_M.Modelfile"
QUESTION = "What shape is in the picture, and what color is it?"
# The model enlarges a picture to four tiles across, so a wide one takes the fewest.
SIZE, BOX = (1024, 256), (412, 28, 612, 228)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    done = convert("--model", SMOLVLM, "--outtype", "Q4_K_M", "--modelfile", cwd=folder)
    assert sorted(os.listdir(folder)) == sorted([TEXT, PROJECTOR, MODELFILE])
    assert f"llama-server -m {TEXT} --mmproj {PROJECTOR}" in done.stdout
    return folder


def draw(path, colour, shape):
    picture = Image.new("RGB", SIZE, "white")
    pen = ImageDraw.Draw(picture)
    {"circle": pen.ellipse, "square": pen.rectangle}[shape](BOX, fill=colour)
    picture.save(path)
    return path


@pytest.mark.parametrize(("colour", "shape"), [("red", "circle"), ("blue", "square")])
def test_llama_cpp_names_the_colour_and_the_shape(folder, colour, shape, tmp_path):
    files = ["-m", folder / TEXT, "--mmproj", folder / PROJECTOR]
    question = ["--image", draw(tmp_path / "p.png", colour, shape), "-p", QUESTION]
    reply = tool("llama-mtmd-cli", *files, *question, "--temp", 0, "-n", 30, "--no-warmup").stdout
    print(reply)
    assert colour in reply.lower() and shape in reply.lower()


def test_ollama_names_the_colour_and_the_shape(folder, ollama, tmp_path):
    run([OLLAMA, "create", "sees", "-f", folder / MODELFILE], env=ollama)
    picture = base64.b64encode(draw(tmp_path / "p.png", "green", "circle").read_bytes()).decode()
    messages = [{"role": "user", "content": QUESTION, "images": [picture]}]
    options = {"temperature": 0, "num_predict": 30}
    reply = ask_ollama(ollama, "chat", model="sees", messages=messages, options=options)
    print(reply["message"]["content"])
    assert all(word in reply["message"]["content"].lower() for word in ["green", "circle"])
