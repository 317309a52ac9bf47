"""A Modelfile names a projector only if Ollama can answer with it."""

import base64
import contextlib
import io
import urllib.error

import pytest
from judges import OLLAMA, ask_ollama, convert, run
from PIL import Image
from projector_cases import all_projector_cases

CASES = all_projector_cases()


@pytest.mark.parametrize(
    ("case", "runs"),
    [("qwen2vl", True), ("mistral3", True), ("qwen3vl", False), ("lfm2_vl", False)],
)
def test_the_projector_is_a_comment_if_ollama_fails_with_it(case, runs, ollama, tmp_path):
    CASES[case].build(tmp_path)
    convert("--model", tmp_path, tmp_path / "a.gguf", "--modelfile")
    modelfile = tmp_path / "a.Modelfile"
    assert ("# FROM" in modelfile.read_text()) != runs
    modelfile.write_text(modelfile.read_text().replace("# FROM", "FROM"))
    run([OLLAMA, "create", "pair", "-f", modelfile], env=ollama)

    picture = io.BytesIO()
    Image.fromarray(CASES[case].media).save(picture, "PNG")
    images = [base64.b64encode(picture.getvalue()).decode()]
    asked = {"model": "pair", "prompt": "What", "images": images, "options": {"num_predict": 1}}
    with contextlib.nullcontext() if runs else pytest.raises(urllib.error.HTTPError):
        assert ask_ollama(ollama, "generate", **asked)["prompt_eval_count"]
