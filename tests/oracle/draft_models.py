"""Tiny drafts, with their targets, under their publishers' names.

transformers has Gemma 4's assistant. The others are put together here from its Llama and Qwen3
modules, as their papers describe them.
"""

import json
from pathlib import Path

import draft_runtime
import numpy as np
import torch
from cases import all_cases
from cases.core import LLAMA3
from cases.gemma import GEMMA4, KEYS_AS_VALUES
from judges import relative_error
from llama_cpp import llama_batch_ext_set_embd_token
from models import TINY, VOCABULARY_SIZE, randomized, save, tiny_model, to_f32, write_config
from safetensors.torch import save_file
from scored_vocabulary import save_with_scored_vocabulary
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

WIDTH = TINY["hidden_size"]
TARGET_DEPTH = 8
IDS = np.random.default_rng(0).integers(4, VOCABULARY_SIZE, 20).tolist()


def random_states(count, width):
    return np.random.default_rng(1).standard_normal((count, width), np.float32)


class Draft(nn.Module):
    """`keys` are those that its file must have, beyond what its logits show."""

    keys: dict

    def build(self, folder: Path):
        """Saves it in `folder`, and its target in a subfolder."""
        self.target = [tiny_model("llama", num_hidden_layers=TARGET_DEPTH)]
        save(self.target[0], folder / "target")
        self.save(folder)

    def flags(self, folder: Path):
        return ["--target-model-dir", folder / "target"]

    def error(self, folder: Path, gguf: Path) -> float:
        """How far llama.cpp's draft logits lie from this model's."""
        with draft_runtime.context(to_f32(folder / "target")) as target, torch.no_grad():
            return self.compare(gguf, target)


class Eagle3(Draft):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.llama = tiny_model("llama", num_hidden_layers=1, rope_parameters=dict(LLAMA3))
        self.block, norm = self.llama.model.layers[0], type(self.llama.model.norm)
        for name in ("q_proj", "k_proj", "v_proj"):
            rows = getattr(self.block.self_attn, name).out_features
            setattr(self.block.self_attn, name, nn.Linear(2 * WIDTH, rows, bias=False))
        self.block.hidden_norm, self.input_norm = norm(WIDTH), norm(3 * WIDTH)
        self.fc = nn.Linear(3 * WIDTH, WIDTH, bias=False)
        self.tokens = torch.randperm(VOCABULARY_SIZE)[:96].sort().values
        self.lm_head = nn.Linear(WIDTH, len(self.tokens), bias=False)
        self.is_speculator = form == "speculators"
        layers = {"authors": [2, 4, 5], "specforge": [1, 4, 7], "speculators": [1, 2, 6]}[form]
        self.keys = {"target_layers": layers, "target_hidden_size": WIDTH}
        randomized(self)

    def save(self, folder):
        llama = self.llama.config.to_dict()
        own = {"draft_vocab_size": len(self.tokens)}
        block = "layers.0" if self.is_speculator else "midlayer"
        tensors = self.block.state_dict(prefix=f"{block}.") | {
            "fc.weight": self.fc.weight.data,
            "norm.weight": self.llama.model.norm.weight.data,
            "lm_head.weight": self.lm_head.weight.data,
            "d2t": self.tokens - torch.arange(len(self.tokens)),
            "t2d": torch.isin(torch.arange(VOCABULARY_SIZE), self.tokens),
        }
        if self.form == "authors":
            write_config(folder, llama | own | {"architectures": ["LlamaForCausalLM"]})
            torch.save(tensors, folder / "pytorch_model.bin")
            return
        if self.is_speculator:
            own |= {"architectures": ["Eagle3Speculator"], "transformer_layer_config": llama}
            own |= {"norm_before_residual": True, "norm_before_fc": True}
            own |= {"eagle_aux_hidden_state_layer_ids": [1, 2, 6], "target_hidden_size": None}
            tensors["input_norm.weight"] = self.input_norm.weight.data
            tensors["embed_tokens.weight"] = self.llama.model.embed_tokens.weight.data
        else:
            own = llama | own | {"architectures": ["LlamaForCausalLMEagle3"]}
            own["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": [0, 3, 6]}
        write_config(folder, own)
        save_file(tensors, folder / "model.safetensors")

    def forward(self, features):
        block, own = self.block, self.is_speculator
        mixed = self.fc(self.input_norm(features) if own else features)
        embedded = (self.llama if own else self.target[0]).model.embed_tokens(torch.tensor([IDS]))
        both = torch.cat([block.input_layernorm(embedded), block.hidden_norm(mixed)], -1)
        rotation = self.llama.model.rotary_emb(mixed, torch.arange(len(IDS))[None])
        mask = torch.full((len(IDS), len(IDS)), -torch.inf).triu(1)[None, None]
        attended = block.self_attn(both, position_embeddings=rotation, attention_mask=mask)[0]
        x = attended + (block.hidden_norm(mixed) if own else mixed)
        x = x + block.mlp(block.post_attention_layernorm(x))
        return self.lm_head(self.llama.model.norm(x))[0].numpy()

    def compare(self, gguf, target):
        features = random_states(len(IDS), 3 * WIDTH)
        with draft_runtime.context(gguf, target) as draft:
            draft.encode(features)
            draft.decode(IDS, draft.states(len(IDS), WIDTH), attach=llama_batch_ext_set_embd_token)
            found = draft.logits(len(IDS))
        assert np.isfinite(found[0]).nonzero()[0].tolist() == self.tokens.tolist()
        return relative_error(found[:, self.tokens], self(torch.from_numpy(features)[None]))


class DFlash(Draft):
    MASK, BLOCK, CONTEXT, RANK = 7, 4, 12, 32

    def __init__(self, with_markov_head=False, window=None):
        super().__init__()
        self.window, self.with_markov_head = window, with_markov_head
        sliding = {"use_sliding_window": True, "sliding_window": window}
        sliding["layer_types"] = ["sliding_attention", "full_attention"]
        self.qwen = tiny_model("qwen3", head_dim=32, **(sliding if window else {})).model
        self.extras = nn.Module()
        self.extras.fc = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.extras.hidden_norm = type(self.qwen.norm)(WIDTH)
        if with_markov_head:
            first = nn.Embedding(VOCABULARY_SIZE, self.RANK)
            second = nn.Linear(self.RANK, VOCABULARY_SIZE, bias=False)
            self.extras.markov_head = nn.ModuleDict({"markov_w1": first, "markov_w2": second})
            self.extras.confidence_head = nn.ModuleDict({"proj": nn.Linear(WIDTH + self.RANK, 1)})
        self.keys = {"target_layers": [2, 6], "block_size": self.BLOCK}
        randomized(self)

    def save(self, folder):
        own = {"target_layer_ids": [1, 5], "mask_token_id": self.MASK, "block_size": self.BLOCK}
        tensors = self.qwen.state_dict() | self.extras.state_dict()
        if self.with_markov_head:
            own |= {"architectures": ["Qwen3DSparkModel"], "markov_rank": self.RANK}
        else:
            own = {"architectures": ["DFlashDraftModel"], "dflash_config": own}
            del tensors["embed_tokens.weight"]
        config = json.loads(self.qwen.config.to_json_string(use_diff=False))
        write_config(folder, config | own | {"num_target_layers": TARGET_DEPTH})
        save_file(tensors, folder / "model.safetensors")

    def forward(self, features, ids):
        """In every layer, the mixed states stand in for the normed inputs before the block."""
        target, extras = self.target[0], self.extras
        mixed = extras.hidden_norm(extras.fc(features))
        x = torch.cat([mixed, target.model.embed_tokens(torch.tensor([ids]))], 1)
        positions = torch.arange(x.shape[1])
        rotation = self.qwen.rotary_emb(x, positions[None])
        for layer, kind in zip(self.qwen.layers, self.qwen.config.layer_types, strict=True):
            reach = self.window if kind == "sliding_attention" else len(positions)
            mask = torch.where(positions[:, None] - positions < reach, 0, -torch.inf)[None, None]
            with layer.input_layernorm.register_forward_hook(
                lambda _module, _inputs, normed: torch.cat([mixed, normed[:, self.CONTEXT :]], 1)
            ):
                x = layer(x, attention_mask=mask, position_embeddings=rotation)
        logits = target.lm_head(self.qwen.norm(x))[0, self.CONTEXT :]
        token = torch.tensor(ids[0])
        for row in logits if self.with_markov_head else []:
            row += extras.markov_head.markov_w2(extras.markov_head.markov_w1(token))
            token = row.argmax()
        return logits.numpy()

    def compare(self, gguf, target):
        features = random_states(self.CONTEXT, 2 * WIDTH)
        ids = [IDS[0]] + [self.MASK] * (self.BLOCK - 1)
        with draft_runtime.context(gguf, target, causal=False) as draft:
            draft.decode(states=features)
            draft.decode(ids, start=self.CONTEXT)
            found = draft.logits(self.BLOCK)
        return relative_error(found, self(torch.from_numpy(features)[None], ids))


class Assistant(Draft):
    def __init__(self, family, target_case, settings):
        super().__init__()
        self.target_case = target_case
        text = TINY | settings | {"model_type": f"{family}_text", "hidden_size": 32}
        text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
        text |= {"num_kv_shared_layers": text["num_hidden_layers"]}
        config = AutoConfig.for_model(
            f"{family}_assistant", text_config=text, backbone_hidden_size=WIDTH
        )
        torch.manual_seed(1)
        self.model = randomized(
            AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        )
        self.keys = {"embedding_length_out": WIDTH}

    def build(self, folder):
        (folder / "target").mkdir()
        self.target = [all_cases()[self.target_case].build(folder / "target")]
        save_with_scored_vocabulary(self.model, folder)

    def flags(self, folder):
        return []

    def compare(self, gguf, target):
        """The text is shorter than the window, at whose edge the two differ by one position."""
        main, (*seen, token) = self.target[0], IDS[:6]
        state = random_states(1, WIDTH)
        shared = main(torch.tensor([seen]), return_shared_kv_states=True).shared_kv_states
        embedded = main.get_input_embeddings()(torch.tensor([[token]]))
        wanted = self.model(
            inputs_embeds=torch.cat([embedded, torch.from_numpy(state)[None]], -1),
            position_ids=torch.tensor([[len(seen)]]),
            shared_kv_states=shared,
        )
        with draft_runtime.context(gguf, target, mtp=True) as draft:
            target.decode(seen)
            draft.decode([token], state, start=len(seen))
            return max(
                relative_error(draft.logits(1), wanted.logits[0].numpy()),
                relative_error(draft.states(1, WIDTH), wanted.last_hidden_state[0].numpy()),
            )


# By the name of the architecture file, and then what the case varies.
DRAFTS = {
    "eagle3": lambda: Eagle3("authors"),
    "eagle3-specforge": lambda: Eagle3("specforge"),
    "eagle3-speculators": lambda: Eagle3("speculators"),
    "dflash": DFlash,
    "dflash-sliding": lambda: DFlash(window=6),
    "dspark": lambda: DFlash(with_markov_head=True),
    "gemma4_assistant": lambda: Assistant("gemma4", "gemma4", GEMMA4),
    "gemma4_assistant-unified": lambda: Assistant(
        "gemma4_unified", "gemma4_unified", KEYS_AS_VALUES
    ),
}
