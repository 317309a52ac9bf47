//! Small valid inputs, for the fuzzer to change.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::NEXT_FILE;
use crate::gguf::{Array, Layout, Metadata, Strings, TensorInfo, Value, keys, split};
use crate::quant::TensorType;

const EVERY_FIELD: &str = r#"schema = 1
extends = "llama"
classes = ["Fuzzed"]
when = "hidden_size > 0"
files = { whole = "'config.json'" }
tokens = { yes = "'yes'" }
values = { twice = "2 * once", once = "range(hidden_size) | list | length" }
checks.odd = { note_if = "twice > 1", message = "{% for n in [once] %}{{ n }}{% endfor %}" }
drop."*.bias" = { if_zero = true }
drop."*.twin.{layer}" = { if_equal = "model.norm.weight", layers = "[0]" }
[keys]
sizes = { value = "layer + yes", type = "u32", per_layer = true, name = "sizes" }
"general.label" = { value = "['a' ~ twice] * 2", type = "string" }
[tensors]
a = { from = ["lm_head.weight", "model.norm.weight"], shape = "[4, 4], [4]", ops = "first | permute(1, 0) | slice(0, 2, 4) | concat(0, x[0]) | add(1)" }
b = { from = "model.layers.{index}.input_layernorm.weight", count = 1, shape = "4", ops = "pad(1, 6) | stack(x | sub_mean | pad(1, 6)) | reshape(3, 4)" }
"c.{layer}" = { values = "sizes + rope_factors(rope, 4)", ops = "neg_exp | mul(2)" }
"#;

fn gguf_file(metadata: &Metadata, tensors: &[(&str, &[u64], TensorType)]) -> Vec<u8> {
    let info = |&(name, shape, ty): &(&str, &[u64], TensorType)| TensorInfo {
        name: name.into(),
        shape: shape.into(),
        ty,
        offset: 0,
    };
    let layout = Layout::new(metadata, &mut Vec::from_iter(tensors.iter().map(info)));
    let mut file = layout.header;
    file.resize(layout.file_len as usize, 0x3C);
    file
}

pub fn gguf() -> Vec<Vec<u8>> {
    let mut scalars = Metadata::default();
    scalars.set(keys::ARCHITECTURE, "llama");
    scalars.set(keys::ALIGNMENT, 8u32);
    scalars.set("f", 0.5f64);
    scalars.set("b", true);
    split::mark(&mut scalars, 0, 1, 2);
    let mut arrays = Metadata::default();
    arrays.set("s", Strings::from_iter(["a", "", "bc"]));
    arrays.set("n", vec![1i16, -2]);
    arrays.set("b", Value::Array(Array::Bool(vec![true])));
    let plain: &[(_, &[u64], _)] = &[("a", &[2, 2], TensorType::F32), ("b", &[], TensorType::F16)];
    vec![
        gguf_file(&scalars, plain),
        gguf_file(&arrays, &[]),
        gguf_file(&arrays, &[("q", &[1, 1, 256], TensorType::Q4_K)]),
    ]
}

pub fn imatrix() -> Vec<Vec<u8>> {
    let mut metadata = Metadata::default();
    metadata.set("imatrix.datasets", Strings::from_iter(["text"]));
    metadata.set("imatrix.chunk_count", 2u32);
    let entry: &[(_, &[u64], _)] = &[
        ("w.in_sum2", &[2, 6], TensorType::F32),
        ("w.counts", &[2, 1], TensorType::F32),
    ];
    let number = |number: u32| number.to_le_bytes().to_vec();
    let text = |text: &str| [number(text.len() as u32), text.into()].concat();
    let legacy = [number(1), text("w"), number(3), number(4), vec![0x3C; 16]].concat();
    let with_trailer = [legacy.clone(), number(2), text("text")].concat();
    vec![gguf_file(&metadata, entry), legacy, with_trailer]
}

/// Each built-in file stands as a user's file, with a config that it matches.
pub fn arch() -> Vec<Vec<u8>> {
    let seed = |class: &str, rope, rules: &str| {
        let config = json!({
            "architectures": [class], "hidden_size": 4, "intermediate_size": 4, "vocab_size": 4,
            "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2,
            "max_position_embeddings": 8, "rope_scaling": rope,
        });
        [config.to_string().as_bytes(), NEXT_FILE, rules.as_bytes()].concat()
    };
    let mut seeds = vec![seed("Fuzzed", json!(null), EVERY_FIELD)];
    for rope in [
        json!({"type": "yarn", "factor": 2, "mscale": 1, "mscale_all_dim": 2}),
        json!({"type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4}),
        json!({"type": "longrope", "long_factor": [2], "short_factor": [1]}),
        json!({"sliding_attention": {"rope_type": "proportional"}}),
    ] {
        seeds.push(seed("LlamaForCausalLM", rope, "schema = 1"));
    }
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("arch")).unwrap();
    for entry in folder {
        let rules = fs::read_to_string(entry.unwrap().path()).unwrap();
        let table: toml::Table = toml::from_str(&rules).unwrap();
        let class = table.get("classes").and_then(|list| list.get(0)?.as_str());
        seeds.extend(class.map(|class| seed(class, json!(null), &rules)));
    }
    seeds
}

/// A safetensors header, a line end and the data.
fn weights(tensors: &[(impl AsRef<str>, &str, &[usize])]) -> Vec<u8> {
    let (mut header, mut end) = (json!({}), 0);
    for (name, dtype, shape) in tensors {
        let bits: usize = dtype.trim_matches(char::is_alphabetic).parse().unwrap();
        let start = end;
        end += shape.iter().product::<usize>() * bits / 8;
        header[name.as_ref()] =
            json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
    }
    [format!("{header}\n").into_bytes(), vec![0x3C; end]].concat()
}

pub fn llama_weights() -> Vec<u8> {
    let in_layer = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj \
        mlp.gate_proj mlp.up_proj mlp.down_proj input_layernorm post_attention_layernorm";
    let names = (in_layer.split(' '))
        .map(|part| format!("model.layers.0.{part}"))
        .chain(["model.embed_tokens", "model.norm", "lm_head"].map(String::from));
    weights(&Vec::from_iter(names.map(|name| {
        let shape: &[usize] = if name.ends_with("norm") {
            &[4]
        } else {
            &[4, 4]
        };
        (name + ".weight", "F32", shape)
    })))
}

pub fn shards() -> Vec<Vec<u8>> {
    let folder = |files: &[(&str, &[u8])]| {
        let file = |(name, bytes): &(&str, &[u8])| [name.as_bytes(), b"\n", bytes].concat();
        Vec::from_iter(files.iter().map(file)).join(NEXT_FILE)
    };
    let first = weights(&[("a", "F32", &[2, 1]), ("b", "BF16", &[])]);
    let second = weights(&[("c", "F16", &[3])]);
    let packed = weights(&[("w_blocks", "U8", &[1, 1, 16]), ("w_scales", "U8", &[1, 1])]);
    let index = br#"{"weight_map": {"a": "model-1.safetensors", "c": "model-2.safetensors"}}"#;
    let numbered = [
        ("model-1.safetensors", &*first),
        ("model-2.safetensors", &second),
    ];
    let index = ("model.safetensors.index.json", &index[..]);
    let mxfp4 = br#"{"quantization_config": {"quant_method": "mxfp4"}}"#;
    vec![
        folder(&[numbered[0], numbered[1], index]),
        folder(&numbered),
        folder(&[
            index,
            ("model.safetensors", &super::safetensors_file(&first)),
        ]),
        folder(&[("config.json", mxfp4), ("model.safetensors", &packed)]),
        folder(&[
            ("a.safetensors", b"version https://git-lfs"),
            ("pytorch_model.bin", b""),
        ]),
    ]
}
