//! A tiny model for every graph, with the tensors that the graph itself asks for.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use crate::error::Result;
use crate::gguf::{Metadata, keys};
use crate::graph::HYBRIDS;
use crate::graph::models::GRAPHS;
use crate::graph::{Network, Pass, StoredWeights};
use crate::source::{OpenFiles, Tensor};

const COUNTS: &[(&str, u32)] = &[
    ("block_count", 4),
    ("nextn_predict_layers", 0),
    ("context_length", 16),
    ("attention.head_count", 2),
    ("attention.key_length", 4),
    ("attention.key_length_mla", 6),
    ("attention.value_length_mla", 3),
    ("attention.kv_lora_rank", 5),
    ("attention.q_lora_rank", 7),
    ("attention.sliding_window", 2),
    ("attention.sliding_window_pattern", 2),
    ("attention.shared_kv_layers", 2),
    ("attention.relative_buckets_count", 8),
    ("attention.temperature_length", 2),
    ("attention.indexer.head_count", 1),
    ("attention.indexer.key_length", 4),
    ("attention.indexer.top_k", 2),
    ("attention.indexer.block_size", 2),
    ("attention.indexer.local_blocks", 1),
    ("attention.output_group_count", 2),
    ("attention.output_lora_rank", 3),
    ("hyper_connection.count", 4),
    ("hyper_connection.sinkhorn_iterations", 3),
    ("hash_layer_count", 2),
    ("embedding_length_per_layer_input", 6),
    ("rope.dimension_count", 4),
    ("rope.scaling.original_context_length", 4),
    ("expert_count", 4),
    ("expert_used_count", 2),
    ("expert_group_count", 2),
    ("expert_group_used_count", 1),
    ("expert_gating_func", 2),
    ("leading_dense_block_count", 1),
    ("interleave_moe_layer_step", 2),
    ("moe_latent_size", 5),
    ("use_parallel_residual", 1),
    ("full_attention_interval", 2),
    ("shortconv.l_cache", 3),
    ("ssm.conv_kernel", 3),
    ("ssm.inner_size", 12),
    ("ssm.state_size", 3),
    ("ssm.time_step_rank", 4),
    ("ssm.group_count", 2),
];
const NUMBERS: &str = "attention.layer_norm_epsilon attention.layer_norm_rms_epsilon \
    attention.scale attention.temperature_scale rope.freq_base rope.freq_base_swa \
    rope.scaling.factor rope.scaling.attn_factor rope.scaling.yarn_log_multiplier \
    embedding_scale expert_weights_scale logit_scale residual_scale final_logit_softcapping \
    attention.compress_rope_freq_base swiglu_clamp_exp swiglu_clamp_shexp";

#[derive(Clone)]
pub struct Toy {
    pub architecture: &'static str,
    pub metadata: Metadata,
    pub shapes: BTreeMap<String, Vec<u64>>,
}

pub static TOYS: LazyLock<Vec<Toy>> = LazyLock::new(|| toys().collect());

fn toys() -> impl Iterator<Item = Toy> {
    GRAPHS.iter().map(|&(architecture, _)| {
        let mut toy = Toy {
            architecture,
            metadata: keys_of(architecture),
            shapes: [("token_embd.weight".into(), vec![10, 8])].into(),
        };
        while let Err(error) = toy.with_pass(1, |_| Ok(())) {
            let (name, shape) = repair(&error.to_string());
            let before = toy.shapes.insert(name, shape.clone());
            assert_ne!(before, Some(shape), "{architecture}: {error}");
        }
        toy
    })
}

fn keys_of(architecture: &str) -> Metadata {
    let (mut metadata, key) = (Metadata::default(), |key| format!("{architecture}.{key}"));
    for &(name, count) in COUNTS {
        metadata.set(key(name), count);
    }
    for name in NUMBERS.split_whitespace() {
        metadata.set(key(name), 2f32);
    }
    let key_heads = match HYBRIDS.contains(&architecture) {
        true => vec![0u32, 1, 0, 1],
        false => vec![1; 4],
    };
    for name in ["alpha_n", "alpha_p", "beta", "eps"] {
        metadata.set(format!("xielu.{name}"), -0.5f32);
    }
    if architecture == "baichuan" {
        metadata.set(key("block_count"), 32u32);
    }
    if matches!(architecture, "minicpm3" | "plm") {
        metadata.set(key("attention.key_length"), 6u32);
    }
    if architecture == "mimo2" {
        metadata.set(key("attention.value_length"), 3u32);
    }
    metadata.set(key("attention.compress_ratios"), vec![0i32, 4, 128, 4]);
    metadata.set(key("attention.head_count_kv"), key_heads);
    metadata.set(key("feed_forward_length"), vec![0u32, 0, 6, 6]);
    metadata.set(key("rope.dimension_sections"), vec![1i32, 1, 0, 0]);
    metadata.set(key("rope.scaling.type"), "yarn");
    metadata.set(keys::ARCHITECTURE, architecture);
    metadata
}

/// The tensor that a refusal names, and the shape that it asks for or else a guess.
fn repair(message: &str) -> (String, Vec<u64>) {
    let after = |marker| Some(message.lines().next()?.split_once(marker)?.1);
    let name = after("tensor ").unwrap_or_else(|| panic!("{message}"));
    let shape = after("needs ").map(|shape| serde_json::from_str(shape).unwrap());
    let name = name.split(' ').next().unwrap();
    (name.into(), shape.unwrap_or(vec![6, 8]))
}

impl Toy {
    pub fn with_pass<T>(&self, threads: usize, work: impl FnOnce(Pass) -> Result<T>) -> Result<T> {
        let mut random = fastrand::Rng::with_seed(0);
        let tensors = self.shapes.iter().map(|(name, shape)| {
            let shift = match name {
                // A state must decay.
                _ if name.ends_with("ssm_a") => 2.0,
                // These are the numbers of experts.
                _ if name.contains("tid2eid") => 0.0,
                _ => 1.0,
            };
            let values = (0..shape.iter().product()).map(|_: u64| 2.0 * random.f32() - shift);
            let tensor = Tensor::from_values(values.collect()).reshape(shape.clone());
            (name.to_owned(), tensor.unwrap())
        });
        let storage = OpenFiles::default();
        let weights = StoredWeights::new(tensors, &storage);
        let network = Network::new("toy", &self.metadata, &weights, 6)?;
        work(Pass::new(
            &network,
            &weights,
            NonZeroUsize::new(threads).unwrap(),
        ))
    }
}
