//! What MLX does to a model beyond stacking its experts.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::{EMBEDDING, configure, refused, renamed, same_as, set, take, transposed};
use crate::support::{TinyModel, Workspace};

/// A delta net, then an attention layer.
fn qwen35() -> TinyModel {
    let mut model = TinyModel::llama();
    model.dtype = Dtype::F32;
    let settings = json!({
        "architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "head_dim": 16,
        "full_attention_interval": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
        "linear_num_key_heads": 2, "linear_num_value_heads": 4,
        "rope_parameters": {"rope_theta": 500, "mrope_section": [1, 1, 0]},
    });
    configure(&mut model, settings);
    model
        .tensors
        .retain(|name, _| !name.contains("0.self_attn"));
    let parts: &[(&str, &[usize])] = &[
        ("0.linear_attn.in_proj_qkv.weight", &[128, 64]),
        ("0.linear_attn.in_proj_z.weight", &[64, 64]),
        ("0.linear_attn.in_proj_a.weight", &[4, 64]),
        ("0.linear_attn.in_proj_b.weight", &[4, 64]),
        ("0.linear_attn.out_proj.weight", &[64, 64]),
        ("0.linear_attn.conv1d.weight", &[128, 1, 4]),
        ("0.linear_attn.norm.weight", &[16]),
        ("0.linear_attn.dt_bias", &[4]),
        ("0.linear_attn.A_log", &[4]),
        ("1.self_attn.q_proj.weight", &[128, 64]),
        ("1.self_attn.q_norm.weight", &[16]),
        ("1.self_attn.k_norm.weight", &[16]),
    ];
    for (part, shape) in parts {
        model.add(&format!("model.layers.{part}"), shape);
    }
    model
}

#[test]
fn transposed_convolutions_show_that_most_norms_have_1_added() {
    let healthy = qwen35();
    let mut saved = renamed(&healthy, |name| format!("language_model.{name}"));
    for (name, tensor) in &mut saved.tensors {
        if name.contains("conv1d") {
            tensor.shape.swap(1, 2);
        } else if name.ends_with("norm.weight") && !name.contains("linear_attn") {
            tensor.values.iter_mut().for_each(|value| *value += 1.0);
        }
    }
    saved.add("vision_tower.patch_embed.proj.weight", &[8]);
    same_as(&healthy, &Workspace::with(&saved)).says(&["note", "MLX", "norms with 1 added"]);
}

#[test]
fn gpt2s_matrices_are_transposed_back_even_where_they_are_square() {
    let mut healthy = TinyModel::llama();
    let rows = healthy.tensors[EMBEDDING].shape[0];
    healthy.tensors.clear();
    healthy.config = json!({
        "model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 1, "n_positions": 32,
        "vocab_size": rows,
    });
    healthy.add("wte.weight", &[rows, 64]);
    healthy.add("wpe.weight", &[32, 64]);
    let modules: [(&str, &[usize]); 7] = [
        ("ln_f", &[64]),
        ("h.0.ln_1", &[64]),
        ("h.0.ln_2", &[64]),
        ("h.0.attn.c_attn", &[64, 192]),
        ("h.0.attn.c_proj", &[64, 64]),
        ("h.0.mlp.c_fc", &[64, 256]),
        ("h.0.mlp.c_proj", &[256, 64]),
    ];
    for (module, shape) in modules {
        healthy.add(&format!("{module}.weight"), shape);
        healthy.add(&format!("{module}.bias"), &shape[shape.len() - 1..]);
    }
    let mut saved = renamed(&healthy, |name| format!("model.{name}"));
    for (name, tensor) in &mut saved.tensors {
        if name.contains(".c_") && name.ends_with("weight") {
            tensor.values = transposed(&tensor.values, tensor.shape[1]);
            tensor.shape.reverse();
        }
    }
    same_as(&healthy, &Workspace::with(&saved));

    // With only the first packed, the others may lie either way round.
    let packed = "model.h.0.attn.c_attn";
    saved.add(&format!("{packed}.scales"), &[192, 1]);
    saved.add(&format!("{packed}.biases"), &[192, 1]);
    take(&mut saved, &format!("{packed}.weight"));
    saved.config["quantization"] = json!({"bits": 4, "group_size": 64});
    let saved = with_codes(&saved, packed, 192, &[0; 192 * 32]);
    refused(&saved, &["c_attn.weight has the shape [192, 64]"]);
}

/// The saved model, with a module's weight added as rows of 32-bit words.
fn with_codes(model: &TinyModel, module: &str, rows: usize, bytes: &[u8]) -> Workspace {
    let workspace = Workspace::with(model);
    let file = workspace.read("model/model.safetensors");
    let mut tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    let codes = TensorView::new(Dtype::U32, vec![rows, bytes.len() / rows / 4], bytes).unwrap();
    tensors.push((format!("{module}.weight"), codes));
    let file = safetensors::serialize(tensors, None).unwrap();
    workspace.write("model/model.safetensors", file);
    workspace
}

const MODULE: &str = "model.layers.1.mlp.up_proj";
const GROUP_SIZE: usize = 32;

/// A model with one matrix in MLX's affine mode, and the same with that matrix plain.
fn quantized(bits: usize, settings: serde_json::Value) -> (Workspace, TinyModel) {
    let mut plain = TinyModel::llama();
    plain.dtype = Dtype::F32;
    let (mut saved, weight) = (plain.clone(), format!("{MODULE}.weight"));
    let len = take(&mut saved, &weight).len();
    let [scales, biases] = ["scales", "biases"].map(|part| {
        let name = format!("{MODULE}.{part}");
        saved.add(&name, &[64, 64 / GROUP_SIZE]);
        saved.values(&name).clone()
    });
    let mut random = fastrand::Rng::with_seed(1);
    let codes = Vec::from_iter((0..len).map(|_| random.usize(..1 << bits)));
    let value = |at: usize| codes[at] as f32 * scales[at / GROUP_SIZE] + biases[at / GROUP_SIZE];
    set(
        &mut plain,
        &weight,
        &[64, 64],
        (0..len).map(value).collect(),
    );
    let mut packed = vec![0u8; len * bits / 8];
    for bit in 0..len * bits {
        packed[bit / 8] |= ((codes[bit / bits] >> (bit % bits) & 1) << (bit % 8)) as u8;
    }

    configure(
        &mut saved,
        json!({"quantization": settings, "quantization_config": settings}),
    );
    (with_codes(&saved, MODULE, 64, &packed), plain)
}

#[test]
fn affine_codes_of_every_width_with_a_modules_own_settings() {
    for bits in [2, 3, 4, 5, 6, 8] {
        let own = json!({"bits": bits, "group_size": GROUP_SIZE});
        for settings in [json!({"bits": 4, "group_size": 64, MODULE: own}), own] {
            let (saved, plain) = quantized(bits, settings);
            same_as(&plain, &saved).says(&["already quantized with MLX"]);
        }
    }
}

#[test]
fn quantization_settings_that_are_unknown_or_do_not_fit() {
    for (settings, cause) in [
        (
            json!({"bits": 4, "group_size": 32, "mode": "lattice"}),
            "MLX (the mode lattice)",
        ),
        (json!({"bits": 64, "group_size": 32}), "64 bits"),
        (json!({"bits": 4, "group_size": 0}), "groups of 0"),
        (
            json!({"bits": 8, "group_size": 32}),
            "up_proj.scales has the shape",
        ),
        (
            json!({"bits": 4, "group_size": 32, "mode": "mxfp4"}),
            "not U8",
        ),
    ] {
        refused(&quantized(4, settings).0, &[cause]);
    }
}
