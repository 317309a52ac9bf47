"""tiny-aya, ufakzeka and Sarvam, as tiny random models with vocabularies trained here."""

import json
import re
from pathlib import Path

import gguf
import pytest
from judges import MAX_LOGIT_ERROR, OLLAMA, ask_ollama, convert, load, run
from models import edit_config, logit_error, tiny_model, to_f32
from runtime_vocabulary import Runtime, differing, key
from tokenizers import pre_tokenizers
from vocabularies import (
    DIGIT_GROUPS,
    O200K,
    QWEN2,
    SENTENCES,
    UFAKZEKA,
    add_bos,
    byte_level,
    encoder,
    sentencepiece_style,
    sentences,
    write_json,
)

TEXTS = sentences(500, seed=3)
ROWS = 960


def save(folder: Path, model, tokenizer, **settings):
    model.save_pretrained(folder, max_shard_size="400KB")
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", **settings)


def chat_template(opening: str, closing: str) -> str:
    turn = opening + "{{ m.role }}\n{{ m.content }}" + closing
    return "{{ bos_token or '' }}{% for m in messages %}" + turn + "{% endfor %}"


def convert_plainly(folder: Path, model, tokenizer, architecture: str, name: str):
    """Converts with no flags, and judges the names and the logits of real text."""
    path = folder / "out.gguf"
    done = convert("--model", folder, path)
    assert key(path, "general.architecture") == architecture
    assert key(path, "tokenizer.ggml.pre") == name
    assert "chat template" in done.stdout
    ids = tokenizer.encode(" ".join(SENTENCES)).ids[:48]
    assert logit_error(model, to_f32(folder), ids) < MAX_LOGIT_ERROR
    return path, done.stderr


def tiny_aya(folder: Path, tokenizer_class="CohereTokenizer"):
    markers = ["<PAD>", "<UNK>", "<BOS_TOKEN>", "<EOS_TOKEN>", "<MASK_TOKEN>"]
    markers += ["<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"]
    tokenizer = byte_level([DIGIT_GROUPS, O200K], markers)
    add_bos(tokenizer, "<BOS_TOKEN>")
    shape = {"num_hidden_layers": 4, "sliding_window": 8, "logit_scale": 1.0, "vocab_size": ROWS}
    model = tiny_model("cohere2", **shape, bos_token_id=2, eos_token_id=3)
    save(
        folder,
        model,
        tokenizer,
        tokenizer_class=tokenizer_class,
        bos_token="<BOS_TOKEN>",
        eos_token="<|END_OF_TURN_TOKEN|>",
        chat_template=chat_template(*markers[-2:]),
    )
    edit_config(folder, remove=["tie_word_embeddings"], rotary_pct=1.0, rope_scaling=None)
    return model, tokenizer


@pytest.mark.parametrize("tokenizer_class", ["CohereTokenizer", "CohereTokenizerFast"])
def test_tiny_aya(tmp_path, tokenizer_class):
    model, tokenizer = tiny_aya(tmp_path, tokenizer_class)
    path, said = convert_plainly(tmp_path, model, tokenizer, "cohere2", "tiny_aya")
    assert {3, 6} <= set(Runtime(path).stop_ids())

    # llama.cpp approximates the rule for digits. Nothing else differs, and the user is told.
    different = differing(path, encoder(tokenizer), TEXTS)
    assert all(re.search(r"\s\s\d|\d[^\W\d]", text) for text in different)
    example = json.loads(re.search(r"approximates.*\n *text: *(.*)", said)[1])
    assert re.search(r"\d", example)
    assert differing(path, encoder(tokenizer), [example]) == [example]


def ufakzeka(folder: Path, regex=UFAKZEKA):
    tokenizer = byte_level([regex], ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    shape = {"head_dim": 16, "tie_word_embeddings": True, "vocab_size": tokenizer.get_vocab_size()}
    model = tiny_model("qwen3", **shape, bos_token_id=None, eos_token_id=[0, 2])
    template = chat_template("<|im_start|>", "<|im_end|>").replace("{{ bos_token or '' }}", "")
    save(folder, model, tokenizer, eos_token="<|im_end|>", chat_template=template)
    return model, tokenizer


def test_ufakzeka(tmp_path):
    model, tokenizer = ufakzeka(tmp_path)
    path, said = convert_plainly(tmp_path, model, tokenizer, "qwen3", "ufakzeka")
    assert differing(path, encoder(tokenizer), TEXTS) == []
    assert "needs a recent runtime" in said


def test_verify_catches_ufakzeka_labelled_qwen2(tmp_path):
    _, tokenizer = ufakzeka(tmp_path)
    path = to_f32(tmp_path, "--pre", "qwen2", "--no-verify")
    assert differing(path, encoder(tokenizer), ["Ankara'da"]) == ["Ankara'da"]
    done = convert("verify", path, "--model", tmp_path, status=1)
    assert "`qwen2` is the wrong split rule; this source needs `ufakzeka`" in done.stderr
    assert "Ankara'da" in done.stdout


def sarvam(folder: Path):
    markers = ["<pad>", "<eos>", "<bos>", "<unk>", "<|start_of_turn|>", "<|end_of_turn|>"]
    tokenizer = sentencepiece_style(markers)
    add_bos(tokenizer, "<bos>")
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    shape = {"head_dim": 16, "num_hidden_layers": 3, "vocab_size": ROWS}
    model = tiny_model("sarvam_moe", **experts, **shape, bos_token_id=2, eos_token_id=5)
    template = chat_template(*markers[-2:])
    save(folder, model, tokenizer, bos_token="<bos>", eos_token=markers[-1], chat_template=template)
    return model, tokenizer


@pytest.mark.parametrize("form", ["as transformers saves it", "as published"])
def test_sarvam(tmp_path, form):
    model, tokenizer = sarvam(tmp_path)
    if form == "as published":
        edit_config(
            tmp_path,
            remove=["n_routed_experts", "n_shared_experts"],
            architectures=["SarvamMoEForCausalLM"],
            num_experts=8,
            num_shared_experts=1,
        )
    path, said = convert_plainly(tmp_path, model, tokenizer, "bailingmoe2", "sarvam-moe")
    assert key(path, "tokenizer.ggml.model") == "gpt2"
    assert differing(path, encoder(tokenizer), [*TEXTS, " ☃ unseen ᱥ"]) == []
    assert "other ids" not in said

    biases = [t.data for t in gguf.GGUFReader(path).tensors if "exp_probs_b" in t.name]
    assert len(biases) == 2
    assert all(abs(bias.mean()) < 1e-6 < bias.std() for bias in biases)


def test_verify_catches_sarvam_recoded_to_gpt2_bytes(tmp_path):
    from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

    _, tokenizer = sarvam(tmp_path)
    reader = gguf.GGUFReader(to_f32(tmp_path))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def recode(token):
        return to_bytes.pre_tokenize_str(token.replace("▁", " "))[0][0]

    changes = {}
    for name in ["tokenizer.ggml.tokens", "tokenizer.ggml.merges"]:
        entries = [" ".join(map(recode, e.split(" "))) for e in reader.fields[name].contents()]
        changes[name] = MetadataDetails(gguf.GGUFValueType.ARRAY, entries)
    path = tmp_path / "recoded.gguf"
    copy_with_new_metadata(reader, gguf.GGUFWriter(path, "bailingmoe2"), changes, [])

    assert differing(path, encoder(tokenizer), ["नदी के किनारे"]) != []
    for source in [["--model", tmp_path], []]:
        assert "recoded to GPT-2 bytes" in convert("verify", path, *source, status=1).stderr


@pytest.mark.parametrize(
    ("build", "options", "read_as"),
    [
        pytest.param(lambda folder: ufakzeka(folder, QWEN2), [], None, id="qwen3"),
        pytest.param(ufakzeka, [], "qwen2", id="ufakzeka"),
        pytest.param(tiny_aya, [], "default", id="tiny-aya"),
        pytest.param(sarvam, [], "default", id="sarvam"),
        pytest.param(sarvam, ["--pre", "default"], None, id="sarvam-with-scores"),
    ],
)
def test_ollama_gives_the_ids_unless_we_warn(tmp_path, ollama, build, options, read_as):
    _, tokenizer = build(tmp_path)
    path = to_f32(tmp_path, *options)
    assert ("Ollama" in convert("verify", path).stdout) == bool(read_as)

    # The reply's context is the prompt's ids and then its own. A marker keeps the two apart.
    prompt = " ".join(SENTENCES[:2] + SENTENCES[-1:]) + tokenizer.id_to_token(1)
    ids = tokenizer.encode(prompt, add_special_tokens=False).ids
    opening = len(tokenizer.encode(prompt).ids) - len(ids)
    if read_as:
        # The ids must be wrong in just the way that the manual says.
        misread = tmp_path / "misread.gguf"
        renamed = ["--override-kv", f"tokenizer.ggml.pre=str:{read_as}", "--no-verify"]
        convert("--model", tmp_path, misread, "--vocab-only", *renamed)
        right, ids = ids, load(misread, vocab_only=True).tokenize(prompt.encode(), False, True)
        assert ids != right

    (tmp_path / "Modelfile").write_text(f"FROM {path}\nTEMPLATE {{{{ .Prompt }}}}\n")
    run([OLLAMA, "create", "stand-in"], env=ollama, cwd=tmp_path)
    one_step = {"keep_alive": 0, "options": {"num_predict": 1, "temperature": 0}}
    reply = ask_ollama(ollama, "generate", model="stand-in", prompt=prompt, **one_step)
    assert reply["context"][: len(ids)] == ids
    assert reply["prompt_eval_count"] == opening + len(ids)
