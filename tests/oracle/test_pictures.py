"""A real multimodal model, from the Hub to files that name what is in a picture."""

import base64
import os
import re

import numpy as np
import pytest
from judges import OLLAMA, ask_ollama, convert, run, tool
from PIL import Image, ImageDraw

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT = "SmolVLM-256M-Instruct-Q4_K_M.gguf"
PROJECTOR = "mmproj-SmolVLM-256M-Instruct-BF16.gguf"
MODELFILE = "SmolVLM-256M-Instruct-Q4_K_M.Modelfile"
# A model this small answers one question at a time.
QUESTIONS = ["What shape is in the picture?", "What color is it?"]
# The model enlarges a picture to four tiles across, so a wide one takes the fewest.
WIDE, SQUARE = (1024, 256), (512, 512)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    done = convert("--model", SMOLVLM, "--outtype", "Q4_K_M", "--modelfile", cwd=folder)
    assert sorted(os.listdir(folder)) == sorted([TEXT, PROJECTOR, MODELFILE])
    assert f"llama-server -m {TEXT} --mmproj {PROJECTOR}" in done.stdout
    return folder


def words(reply):
    return set(re.findall("[a-z]+", reply.lower()))


def draw(path, size, colour, shape):
    picture = Image.new("RGB", size, "white")
    box = [middle + side * size[1] // 3 for side in (-1, 1) for middle in np.array(size) // 2]
    pen = ImageDraw.Draw(picture)
    {"circle": pen.ellipse, "square": pen.rectangle}[shape](box, fill=colour)
    picture.save(path)
    return path


def test_llama_cpp_names_the_colour_and_the_shape(folder, tmp_path):
    """conda-forge's build uses no AVX and takes long for each tile, so it gets only one."""
    one_tile = tmp_path / PROJECTOR
    convert("edit", folder / PROJECTOR, one_tile, "--set", "clip.vision.preproc_image_size=512")
    files = ["-m", folder / TEXT, "--mmproj", one_tile, "-t", 1]
    draw(tmp_path / "p.png", SQUARE, "red", "circle")
    chat = {"input": "\n".join(["/image p.png", *QUESTIONS, "/exit", ""]), "cwd": tmp_path}
    reply = tool("llama-mtmd-cli", *files, "--temp", 0, "-n", 30, "--no-warmup", **chat).stdout
    print(reply)
    assert {"red", "circle"} <= words(reply)


def test_ollama_names_the_colour_and_the_shape(folder, ollama, tmp_path):
    run([OLLAMA, "create", "sees", "-f", folder / MODELFILE], env=ollama)
    drawing = draw(tmp_path / "p.png", WIDE, "green", "circle")
    picture = base64.b64encode(drawing.read_bytes()).decode()
    options = {"temperature": 0, "num_predict": 30, "num_thread": 1}
    messages, replies = [], ""
    for question in QUESTIONS:
        images = [] if messages else [picture]
        messages.append({"role": "user", "content": question, "images": images})
        reply = ask_ollama(ollama, "chat", model="sees", messages=messages, options=options)
        messages.append(reply["message"])
        replies += reply["message"]["content"]
    print(replies)
    assert {"green", "circle"} <= words(replies)
