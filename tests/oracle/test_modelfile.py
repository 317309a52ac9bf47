"""Through the Modelfile, Ollama must build the prompt that transformers builds."""

import contextlib
import dataclasses
import json
import re
import shlex
import urllib.error
from datetime import date

import pytest
import torch
from cases.dense import DEEP_TOWER, qwen_vl
from judges import OLLAMA, ROOT, SMOLLM2, ask_ollama, convert, hub_model, run
from models import save, tiny_model
from test_adapters import CASES, LINEAR, build
from transformers import AutoTokenizer

SYSTEM = {"role": "system", "content": "Be {{ .Brief }}."}
TURNS = [
    {"role": role, "content": f'Turn "{number}"'}
    for number, role in enumerate(["user", "assistant", "user", "assistant", "user"])
]
TEMPLATES = {
    "SmolLM2": None,
    "brackets": "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}[INST] <<SYS>>{{ m.content }}<</SYS>> "
    "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}"
    "{% else %}{% if loop.first or loop.previtem.role != 'system' %}[INST] {% endif %}"
    "{{ m.content }} [/INST]{% endif %}{% endfor %}",
    "dated, with a cue of its own": "Today is {{ strftime_now('%Y-%m-%d') }}.\n"
    "{% for m in messages %}<｜{{ m.role }}▁says｜>{{ m.content }}{{ eos_token }}{% endfor %}"
    "<｜assistant▁says｜><think>\n",
    "without a system role": "{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}\n\n{% endfor %}assistant:",
    "awkward text": '{% raw %}"""\nSYSTEM {{ .Tools }} \\n `\t\u00a0\u200b🙂"{% endraw %}'
    '{% for m in messages %}"{{ m.role }}" {{ m.content }}"""\n{% endfor %} ',
}


def create(ollama, source, folder, *flags):
    """Runs the command that the summary shows, and gives the model's name."""
    done = convert("--model", source, '~a "b" #1 ü.gguf', "--modelfile", *flags, cwd=folder)
    assert "Modelfile" not in done.stderr
    words = shlex.split(done.stdout.splitlines()[-2])
    run([OLLAMA, *words[1:]], env=ollama, cwd=folder)
    return words[2]


@pytest.mark.parametrize("case", TEMPLATES)
def test_prompts_equal_those_of_transformers(tmp_path, ollama, case):
    folder = save(tiny_model("llama"), tmp_path)
    settings = hub_model(SMOLLM2) / "tokenizer_config.json"
    template = TEMPLATES[case] or json.loads(settings.read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(template)
    if "bos_token" in template:
        marker = "<|endoftext|>"
        roles = {"bos_token": marker, "eos_token": marker}
        (folder / "tokenizer_config.json").write_text(json.dumps(roles))
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.add_bos_token = True
        tokenizer.save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    name = create(ollama, folder, tmp_path)

    for messages in [TURNS[:1], TURNS, [SYSTEM, TURNS[0]], [SYSTEM, *TURNS]]:
        reply = ask_ollama(ollama, "chat", model=name, messages=messages, _debug_render_only=True)
        if "no system role" in template and messages[0] == SYSTEM:
            joined = f"{SYSTEM['content']}\n\n{TURNS[0]['content']}"
            messages = [{"role": "user", "content": joined}, *messages[2:]]
        wanted = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        # Ollama adds BOS as an id, after the template.
        added = tokenizer.decode(tokenizer.encode(""))
        assert bool(added) == ("bos_token" in template)
        assert added + reply["_debug_info"]["rendered_template"] == wanted
        assert (str(date.today()) in wanted) == ("strftime_now" in template)

    stops = ask_ollama(ollama, "show", model=name)["parameters"]
    assert "<|endoftext|>" in stops
    assert ('"user:"' in stops) == ("no system role" in template)


def test_an_embedding_model_embeds(tmp_path, ollama):
    name = create(ollama, "sentence-transformers/all-MiniLM-L6-v2", tmp_path)
    [vector] = ask_ollama(ollama, "embed", model=name, input="A sentence.")["embeddings"]
    assert len(vector) == 384


def test_a_fitted_model_is_loaded_with_the_context_that_was_counted(tmp_path, ollama):
    folder = save(tiny_model("llama"), tmp_path)
    name = create(ollama, folder, tmp_path, "--fit", "1GiB", "--ctx-size", 48)
    # A request without a prompt only loads the model.
    ask_ollama(ollama, "generate", model=name)
    stored, loaded = (ask_ollama(ollama, listing)["models"] for listing in ["tags", "ps"])
    # Other tests leave models of the same name loaded.
    [digest] = [it["digest"] for it in stored if it["name"] == f"{name}:latest"]
    assert [it["context_length"] for it in loaded if it["digest"] == digest] == [48]


def likeliest(ollama, name, prompt):
    """The highest log-probabilities of the next token."""
    asked = {
        "raw": True,
        "logprobs": True,
        "top_logprobs": 10,
        "options": {"num_predict": 1, "temperature": 0},
    }
    reply = ask_ollama(ollama, "generate", model=name, prompt=prompt, **asked)
    return torch.tensor([token["logprob"] for token in reply["logprobs"][0]["top_logprobs"]])


@pytest.mark.parametrize("base_as", ["folder", "file", "name"])
def test_ollama_applies_an_adapter_as_peft_does(tmp_path, ollama, base_as):
    base, adapter, adapted = build("llama", LINEAR, tmp_path)
    source, flags = base, ["--lora", adapter, "--lora-only"]
    if base_as != "folder":
        convert("--model", base, base / "plain.gguf", "--modelfile")
    if base_as == "file":
        source = base / "plain.gguf"
    elif base_as == "name":
        run([OLLAMA, "create", "plain:1m", "-f", base / "plain.Modelfile"], env=ollama)
        flags += ["--ollama-base", "plain:1m"]
    prompt = "The keeper climbed the tower at dusk"
    found = likeliest(ollama, create(ollama, source, tmp_path, *flags), prompt)

    def error():
        ids = AutoTokenizer.from_pretrained(base)(prompt, return_tensors="pt").input_ids
        return (adapted(ids).logits[0, -1].log_softmax(-1).topk(10).values - found).abs().max()

    assert error() < 0.02
    with adapted.disable_adapter():
        assert error() > 0.1


def test_the_warning_of_an_adapter_that_ollama_cannot_apply_is_true(tmp_path, ollama):
    base, adapter, _ = build("qwen3", LINEAR, tmp_path)
    flags = ["--model", base, "--lora", adapter, "--modelfile"]
    assert "cannot apply an adapter" in convert(*flags, tmp_path / "a.gguf", "--lora-only").stderr
    run([OLLAMA, "create", "unapplied", "-f", tmp_path / "a.Modelfile"], env=ollama)
    with pytest.raises(urllib.error.HTTPError):
        likeliest(ollama, "unapplied", "The keeper")
    assert len(likeliest(ollama, create(ollama, base, tmp_path, "--lora", adapter), "The keeper"))


# Ollama assumes the published models' rotary sections.
VARIANTS = CASES | {
    "qwen3vl-wide": qwen_vl("qwen3_vl", [24, 20, 20], DEEP_TOWER, {"head_dim": 128})
}
NO_VISION = ["--override-kv", "qwen3vl.vision.block_count=int:0"]


@pytest.mark.parametrize(
    ("case", "settings", "flags", "runs"),
    [
        ("cohere2moe", {}, [], False),
        ("glm4", {}, [], False),
        ("glm4", {"attention_bias": False}, [], False),
        ("glm4", {"head_dim": 16}, [], True),
        ("jais2", {}, [], False),
        ("lfm2moe", {}, [], True),
        ("llama4", {}, [], False),
        ("llama4", {"head_dim": 128, "hidden_size": 512}, [], True),
        ("nemotronhmoe", {}, [], False),
        ("nemotronhmoe-published", {}, [], True),
        ("qwen3vl", {}, [], False),
        ("qwen3vl-wide", {}, NO_VISION, True),
        ("qwen35", {}, ["--override-kv", "qwen35.pooling_type=int:3"], False),
    ],
)
def test_a_warning_comes_with_each_model_that_ollama_cannot_run(
    tmp_path, ollama, case, settings, flags, runs
):
    dataclasses.replace(VARIANTS[case], settings=VARIANTS[case].settings | settings).build(tmp_path)
    done = convert("--model", tmp_path, tmp_path / "a.gguf", "--modelfile", *flags)
    assert ("Ollama 0.24 cannot run" in done.stderr) != runs
    run([OLLAMA, "create", "variant", "-f", tmp_path / "a.Modelfile"], env=ollama)
    # A request without a prompt only loads the model.
    with contextlib.nullcontext() if runs else pytest.raises(urllib.error.HTTPError):
        ask_ollama(
            ollama, "embed" if "llama-embedding" in done.stdout else "generate", model="variant"
        )
    if runs:
        asked = {"model": "variant", "prompt": "The keeper", "options": {"num_predict": 1}}
        assert ask_ollama(ollama, "generate", **asked)["prompt_eval_count"]


def test_each_architecture_whose_name_ollama_lacks_gets_a_warning(tmp_path):
    files = (ROOT / "arch").glob("*.toml")
    rules = "".join(file.read_text() for file in files)
    names = set(re.findall(r'^architecture = "(.+)"', rules, re.MULTILINE))
    program = OLLAMA.read_bytes()
    drafts = {"dflash", "eagle3", "gemma4-assistant"}
    lacking = [name for name in sorted(names - drafts) if name.encode() not in program]
    assert lacking
    CASES["llama"].build(tmp_path)
    for name in lacking:
        renaming = ["--override-kv", f"general.architecture=str:{name}", "--no-verify"]
        done = convert("--model", tmp_path, tmp_path / "a.gguf", "--modelfile", *renaming)
        assert f"cannot run the architecture {name}" in done.stderr
