//! Small valid inputs, for the fuzzer to change.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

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
    let paths = folder.map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.is_file()) {
        let rules = fs::read_to_string(path).unwrap();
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
        let mut numbers = dtype.split(|c: char| !c.is_ascii_digit());
        let bits: usize = numbers.find_map(|number| number.parse().ok()).unwrap();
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
    let first = weights(&[("a", "F32", &[2, 1]), ("b", "BF16", &[])]);
    let second = weights(&[("c", "F16", &[3])]);
    let numbered = [
        ("model-1.safetensors", &*first),
        ("model-2.safetensors", &second),
    ];
    let index = br#"{"weight_map": {"a": "model-1.safetensors", "c": "model-2.safetensors"}}"#;
    let index = ("model.safetensors.index.json", &index[..]);
    let mut seeds = vec![
        folder(&[numbered[0], numbered[1], index]),
        folder(&numbered),
        folder(&[
            index,
            ("model.safetensors", &super::safetensors_file(&first)),
        ]),
    ];
    seeds.extend(packed());
    seeds.extend(pickled().map(|file| folder(&[("pytorch_model.bin", &file)])));
    seeds
}

fn folder(files: &[(&str, &[u8])]) -> Vec<u8> {
    let file = |(name, bytes): &(&str, &[u8])| [name.as_bytes(), b"\n", bytes].concat();
    Vec::from_iter(files.iter().map(file)).join(NEXT_FILE)
}

/// One small weight in each scheme.
fn packed() -> Vec<Vec<u8>> {
    // `last` takes the place of the last bytes of the data.
    let seed = |settings, tensors: &[(&str, &str, &[usize])], last: &[u8]| {
        let config = json!({"quantization_config": settings}).to_string();
        let mut file = weights(tensors);
        file.splice(file.len() - last.len().., last.iter().copied());
        folder(&[
            ("config.json", config.as_bytes()),
            ("model.safetensors", &file),
        ])
    };
    let method = |name: &str| json!({"quant_method": name, "bits": 4});
    let compressed = |format: &str, weights| {
        let groups = json!({"0": {"weights": weights}});
        json!({"quant_method": "compressed-tensors", "format": format, "config_groups": groups})
    };
    let state = br#"{"shape": [2, 8], "blocksize": 8}"#;
    vec![
        seed(
            method("mxfp4"),
            &[
                ("m.w_blocks", "U8", &[1, 1, 1, 16]),
                ("m.w_scales", "U8", &[1, 1, 1]),
            ],
            b"",
        ),
        seed(
            method("gptq"),
            &[
                ("m.qweight", "I32", &[1, 8]),
                ("m.qzeros", "I32", &[2, 1]),
                ("m.scales", "F16", &[2, 8]),
                ("m.g_idx", "I32", &[8]),
            ],
            &[0; 32],
        ),
        seed(
            method("awq"),
            &[
                ("m.qweight", "I32", &[4, 1]),
                ("m.qzeros", "I32", &[2, 1]),
                ("m.scales", "F16", &[2, 8]),
            ],
            b"",
        ),
        seed(
            json!({"quant_method": "fp8", "weight_block_size": [2, 3]}),
            &[
                ("m.weight", "F8_E4M3", &[3, 4]),
                ("m.weight_scale_inv", "F32", &[2, 2]),
            ],
            b"",
        ),
        seed(
            compressed("pack-quantized", json!({"num_bits": 4, "symmetric": true})),
            &[
                ("m.weight_packed", "I32", &[2, 1]),
                ("m.weight_scale", "F16", &[2, 2]),
                ("m.weight_shape", "I64", &[2]),
            ],
            &[2u64, 8].map(u64::to_le_bytes).concat(),
        ),
        seed(
            compressed("nvfp4-pack-quantized", json!({"type": "float"})),
            &[
                ("m.weight_packed", "U8", &[2, 8]),
                ("m.weight_scale", "F8_E4M3", &[2, 1]),
                ("m.weight_global_scale", "F32", &[1]),
            ],
            b"",
        ),
        seed(
            method("bitsandbytes"),
            &[("m.weight", "I8", &[2, 3]), ("m.SCB", "F32", &[2])],
            b"",
        ),
        seed(
            json!({"load_in_4bit": true}),
            &[
                ("m.weight", "U8", &[8, 1]),
                ("m.weight.absmax", "F32", &[2]),
                ("m.weight.quant_map", "F32", &[16]),
                (
                    "m.weight.quant_state.bitsandbytes__nf4",
                    "U8",
                    &[state.len()],
                ),
            ],
            state,
        ),
    ]
}

/// A transposed matrix of 2 by 3, in both formats of `torch.save`.
fn pickled() -> [Vec<u8>; 2] {
    let pickle: &[u8] = b"\x80\x02}q\0(U\x01actorch._utils\n_rebuild_tensor_v2\n\
        ((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x06tQ\
        K\0(K\x02K\x03t(K\x01K\x02t\x89ccollections\nOrderedDict\n)RtRu.";
    let storage = [0x3C; 24];
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, bytes) in [("m/data.pkl", pickle), ("m/data/0", &storage)] {
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    let start =
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.";
    let legacy = [
        start,
        pickle,
        b"\x80\x02]U\x010a.",
        &6u64.to_le_bytes(),
        &storage,
    ];
    [archive.finish().unwrap().into_inner(), legacy.concat()]
}
