"""Records what a release writes and prints. README.md says how to run it."""

import hashlib
import json
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
FILES = HERE / "files"
COMMIT, PROGRAM, LLAMA_IMATRIX = sys.argv[1:]
TABLES = ["files", "tokens", "defaults", "values", "checks", "keys", "tensors", "drop"]
KINDS = {bool: "bool", int: "number", float: "number", str: "string", list: "list", dict: "object"}
TEMPLATE = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"


def run(line, folder, **variables):
    variables |= {"HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    options = {"cwd": folder, "env": variables, "capture_output": True, "text": True}
    return subprocess.run([PROGRAM, *line.split()], check=False, **options)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content) + "\n")


def write_weights(path, shapes):
    header, data = {}, b""
    for name, shape in shapes.items():
        draw, mean = random.Random(name), len(shape) == 1
        values = [draw.gauss(mean, 0.1) for _ in range(shape[0] * (1 if mean else shape[1]))]
        end = len(data) + 2 * len(values)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [len(data), end]}
        data += struct.pack(f"<{len(values)}e", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_inputs():
    """A Llama with two layers and a tied head, a LoRA for it, and some texts."""
    codes = [*range(33, 127), *range(161, 173), *range(174, 324)]
    tokens = [*map(chr, codes), "he", "Ġt"]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    vocab = {token: index for index, token in enumerate(tokens)}
    write(
        FILES / "model/tokenizer.json",
        {
            "added_tokens": [{"id": len(tokens), "content": "<|end|>", "special": True}],
            "pre_tokenizer": step,
            "model": {"type": "BPE", "vocab": vocab, "merges": ["h e", "Ġ t"]},
        },
    )
    settings = {"eos_token": "<|end|>", "chat_template": TEMPLATE}
    write(FILES / "model/tokenizer_config.json", settings)
    write(
        FILES / "model/config.json",
        {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(tokens) + 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "max_position_embeddings": 64,
            "rope_theta": 10000.0,
            "tie_word_embeddings": True,
        },
    )
    shapes = {"model.embed_tokens.weight": [len(tokens) + 1, 32], "model.norm.weight": [32]}
    matrices = [f"self_attn.{x}" for x in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    for layer in ["model.layers.0", "model.layers.1"]:
        shapes |= {f"{layer}.{x}_layernorm.weight": [32] for x in ["input", "post_attention"]}
        shapes |= {f"{layer}.{x}_proj.weight": [32, 32] for x in matrices}
    write_weights(FILES / "model/model.safetensors", shapes)

    write(FILES / "adapter/adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 4})
    target = "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{target}.lora_A.weight": [2, 32], f"{target}.lora_B.weight": [32, 2]}
    write_weights(FILES / "adapter/adapter_model.safetensors", factors)
    write(FILES / "text.txt", "".join(f"Ship {37 * n} passed the tower.\n" for n in range(12)))
    write(FILES / "lines.jsonl", '"Hello"\n')
    write(FILES / "metadata.json", {"general.author": "Me"})
    write(FILES / "template.jinja", TEMPLATE.replace("}}<", "}} <"))


def write_stored_files(folder):
    """What a user would have kept."""
    # A folder of this form gives the table a Hub id in place of a local path.
    snapshot = "models--acme--otter/snapshots/0"
    shutil.copytree(folder / "model", folder / snapshot)
    calibrate = "--calibrate text.txt --chunks 2"
    for line in [
        "--model model f32.gguf --outtype f32",
        f"--model model calibrated.gguf --outtype Q4_0 --modelfile {calibrate}",
        f"--model model sized.gguf --target-bpw 6 {calibrate}",
        "imatrix model --text text.txt --chunks 2",
        f"update-hashes --add phi-2={snapshot}",
    ]:
        done = run(line, folder, HF2GGUF_CONFIG_DIR="config")
        assert done.returncode == 0, done.stderr
    legacy = "-m f32.gguf -f text.txt -c 64 --chunks 2 --output-format dat -o imatrix.dat"
    subprocess.run([LLAMA_IMATRIX, *legacy.split()], cwd=folder, check=True, capture_output=True)
    shutil.copytree(folder / "config", FILES / "config", dirs_exist_ok=True)
    for name in [
        "calibrated.gguf",
        "calibrated.Modelfile",
        "sized.types.txt",
        "imatrix.gguf",
        "imatrix.dat",
    ]:
        shutil.copy(folder / name, FILES)


def fields(value, path=""):
    """The path and kind of every field that has a value. A file's own keys are not fields."""
    found = set() if value is None else {f"{path} {KINDS[type(value)]}"}
    if isinstance(value, list):
        found = found.union(*(fields(item, f"{path}/*") for item in value))
    elif isinstance(value, dict) and not path.startswith("/metadata"):
        found = found.union(*(fields(item, f"{path}/{key}") for key, item in value.items()))
    return found


def tensor_digest(folder, name):
    content, digest = (folder / name).read_bytes(), hashlib.sha256()
    tensors = json.loads(run(f"inspect {name} --json", folder).stdout)["tensors"]
    for tensor in sorted(tensors, key=lambda tensor: tensor["name"]):
        digest.update((tensor["name"] + tensor["type"]).encode())
        digest.update(content[tensor["offset"] :][: tensor["bytes"]])
    return digest.hexdigest()


def record_commands(folder):
    records = []
    for row in (HERE / "commands.txt").read_text().splitlines():
        line, _, output = row.partition(" => ")
        if not line.startswith("#"):
            done = run(line, folder)
            print(done.returncode, line, done.stderr if done.returncode else "")
            record = {"line": line, "status": done.returncode}
            if "--json" in line:
                record["fields"] = sorted(fields(json.loads(done.stdout)))
            if output:
                record["tensors"] = [output, tensor_digest(folder, output)]
            records.append(record)
    write(HERE / "commands.json", json.dumps(records, indent=1) + "\n")

    listed = run("--help", folder).stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  ([a-z-]+)", listed, re.MULTILINE)) - {"help"}
    lines = [record["line"].split() for record in records]
    for command in ["", *commands]:
        own = [words for words in lines if command == (words[0] if words[0] in commands else "")]
        described = run(f"{command} --help", folder).stdout
        flags = re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", described, re.MULTILINE)
        unused = set(flags) - {"--help", "--quiet"}.union(*own)
        assert own and not unused, (command, unused)


def record_architectures():
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=HERE, text=True)

    def entries(name):
        file = tomllib.loads(git("show", f"{COMMIT}:arch/{name}.toml"))
        inherited = entries(file["extends"]) if "extends" in file else set()
        own = (file.get(table, {}) for table in TABLES)
        return inherited.difference(file.get("remove", [])).union(*own)

    paths = git("ls-tree", "--full-tree", "--name-only", f"{COMMIT}:arch").split()
    names = [Path(path).stem for path in paths]
    rows = [" ".join([name, *sorted(entries(name))]) + "\n" for name in names]
    write(HERE / "arch_entries.txt", "".join(rows))


write_inputs()
for step in [write_stored_files, record_commands]:
    with tempfile.TemporaryDirectory() as scratch:
        stale = shutil.ignore_patterns("config") if step is write_stored_files else None
        step(shutil.copytree(FILES, Path(scratch) / "files", ignore=stale))
record_architectures()
