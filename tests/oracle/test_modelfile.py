"""Through the Modelfile, Ollama must build the prompt that transformers builds."""

import json
import shlex
from datetime import date

import pytest
from judges import OLLAMA, SMOLLM2, ask_ollama, convert, hub_model, run
from models import save, tiny_model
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


def create(ollama, source, folder):
    """Runs the command that the summary shows, and gives the model's name."""
    done = convert("--model", source, '~a "b" #1 ü.gguf', "--modelfile", cwd=folder)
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
