//! The oracle judges the values. These tests cover what it does not: damage, batches and threads.

use std::collections::BTreeMap;

use super::family::FAMILIES;
use super::*;
use crate::gguf::{Metadata, Value, keys};
use crate::source::{OpenFiles, Tensor};

const TOKENS: [TokenId; 6] = [3, 1, 4, 1, 5, 9];
const COUNTS: &[(&str, u32)] = &[
    ("block_count", 2),
    ("nextn_predict_layers", 0),
    ("context_length", 16),
    ("attention.head_count", 2),
    ("attention.head_count_kv", 1),
    ("attention.key_length", 4),
    ("attention.sliding_window", 2),
    ("attention.sliding_window_pattern", 2),
    ("rope.dimension_count", 4),
    ("rope.scaling.original_context_length", 4),
    ("expert_count", 4),
    ("expert_used_count", 2),
    ("expert_group_count", 2),
    ("expert_group_used_count", 1),
    ("expert_gating_func", 2),
];
const NUMBERS: &str = "attention.layer_norm_epsilon attention.layer_norm_rms_epsilon \
    attention.scale rope.freq_base rope.freq_base_swa rope.scaling.factor rope.scaling.attn_factor \
    expert_weights_scale logit_scale final_logit_softcapping";
/// `N` stands for both layers.
const SHAPES: &[(&str, &[u64])] = &[
    ("token_embd.weight", &[10, 8]),
    ("output_norm.weight", &[8]),
    ("output_norm.bias", &[8]),
    ("output.weight", &[10, 8]),
    ("blk.N.attn_norm.weight", &[8]),
    ("blk.N.attn_norm.bias", &[8]),
    ("blk.N.attn_q_norm.weight", &[4]),
    ("blk.N.attn_k_norm.weight", &[4]),
    ("blk.N.attn_output.weight", &[8, 8]),
    ("blk.N.attn_output.bias", &[8]),
    ("blk.N.post_attention_norm.weight", &[8]),
    ("blk.N.ffn_norm.weight", &[8]),
    ("blk.N.ffn_norm.bias", &[8]),
    ("blk.N.post_ffw_norm.weight", &[8]),
    ("blk.0.ffn_gate.weight", &[6, 8]),
    ("blk.0.ffn_up.weight", &[6, 8]),
    ("blk.0.ffn_up.bias", &[6]),
    ("blk.0.ffn_down.weight", &[8, 6]),
    ("blk.0.ffn_down.bias", &[8]),
    ("blk.1.ffn_gate_inp.weight", &[4, 8]),
    ("blk.1.exp_probs_b.bias", &[4]),
    ("blk.1.ffn_gate_exps.weight", &[4, 3, 8]),
    ("blk.1.ffn_up_exps.weight", &[4, 3, 8]),
    ("blk.1.ffn_down_exps.weight", &[4, 8, 3]),
    ("blk.1.ffn_gate_shexp.weight", &[3, 8]),
    ("blk.1.ffn_up_shexp.weight", &[3, 8]),
    ("blk.1.ffn_down_shexp.weight", &[8, 3]),
];
const FUSED: &[(&str, &[u64])] = &[
    ("blk.N.attn_qkv.weight", &[16, 8]),
    ("blk.N.attn_qkv.bias", &[16]),
];
const APART: &[(&str, &[u64])] = &[
    ("blk.N.attn_q.weight", &[8, 8]),
    ("blk.N.attn_q.bias", &[8]),
    ("blk.N.attn_k.weight", &[4, 8]),
    ("blk.N.attn_v.weight", &[4, 8]),
];

/// Has every feature that its family can use.
#[derive(Clone)]
struct Toy {
    metadata: Metadata,
    shapes: BTreeMap<String, Vec<u64>>,
}

fn toys() -> impl Iterator<Item = Toy> {
    FAMILIES.iter().map(|family| {
        let (mut metadata, key) = (Metadata::default(), |key| format!("{}.{key}", family.name));
        for &(name, count) in COUNTS {
            metadata.set(key(name), count);
        }
        for name in NUMBERS.split(' ') {
            metadata.set(key(name), 2f32);
        }
        metadata.set(key("rope.scaling.type"), "yarn");
        metadata.set(keys::ARCHITECTURE, family.name);
        let attention = match family.name {
            "bailingmoe2" | "gpt2" => FUSED,
            _ => APART,
        };
        let in_layers = |&(name, shape): &(&str, &[u64])| {
            ["0", "1"].map(|layer| (name.replace('N', layer), shape.to_vec()))
        };
        let mut shapes = BTreeMap::from_iter(SHAPES.iter().chain(attention).flat_map(in_layers));
        match family.pairing {
            Some(_) => shapes.insert("rope_freqs.weight".into(), vec![2]),
            None => shapes.insert(POSITIONS.into(), vec![16, 8]),
        };
        shapes.retain(|name, _| !(family.parallel_parts && name.contains("ffn_norm")));
        Toy { metadata, shapes }
    })
}

impl Toy {
    fn with_pass(
        &self,
        threads: usize,
        work: impl FnOnce(Pass) -> Result<Matrix>,
    ) -> Result<Matrix> {
        let mut random = fastrand::Rng::with_seed(0);
        let tensors = self.shapes.iter().map(|(name, shape)| {
            let values = (0..shape.iter().product()).map(|_: u64| 2.0 * random.f32() - 1.0);
            let tensor = Tensor::from_values(values.collect()).reshape(shape.clone());
            (name.to_owned(), tensor.unwrap())
        });
        let storage = OpenFiles::default();
        let weights = StoredWeights::new(tensors, &storage);
        let decoder = Decoder::new("toy", &self.metadata, &weights, TOKENS.len())?;
        let pass = Pass {
            decoder: &decoder,
            weights: &weights,
            threads: NonZeroUsize::new(threads).unwrap(),
            observer: None,
        };
        pass.logits(&work(pass)?)
    }

    fn logits(&self) -> Result<Matrix> {
        self.with_pass(1, |pass| pass.run(&TOKENS, TOKENS.len(), &|| ()))
    }
}

#[test]
fn a_batch_and_cached_steps_give_the_same_logits() {
    for toy in toys() {
        let batch = |pass: Pass| pass.run(&TOKENS, 3, &|| ());
        let together = toy.with_pass(1, batch).unwrap().values;
        assert_eq!(together, toy.with_pass(3, batch).unwrap().values);

        let stepwise = toy.with_pass(1, |pass| {
            let mut states = Matrix::default();
            for sequence in TOKENS.chunks(3) {
                let mut past = Vec::new();
                for &token in sequence {
                    states.append(&pass.extend(&[token], &mut past)?);
                }
            }
            Ok(states)
        });
        let stepwise = stepwise.unwrap().values;
        assert_eq!(together.len(), stepwise.len());
        assert!(
            together
                .iter()
                .zip(stepwise)
                .all(|(a, b)| (a - b).abs() < 1e-4)
        );
    }
}

#[test]
fn every_wrong_shape_is_refused() {
    for toy in toys() {
        for (name, shape) in &toy.shapes {
            let mut wrong = vec![[&[2], &shape[..]].concat(), shape[1..].to_vec()];
            for (axis, len) in (0..shape.len()).flat_map(|axis| [(axis, 1), (axis, 5)]) {
                wrong.push([&shape[..axis], &[len], &shape[axis + 1..]].concat());
            }
            for shape in wrong {
                let mut damaged = toy.clone();
                damaged.shapes.insert(name.clone(), shape.clone());
                assert!(damaged.logits().is_err(), "{name} {shape:?}");
            }
        }
    }
}

#[test]
fn a_missing_tensor_is_named_if_llama_cpp_requires_it() {
    // Parts of the names that llama.cpp does not require: in any family, then in each.
    let spare = "rope_freqs attn_q.bias exp_probs_b";
    let spare_in = |family| match family {
        "llama" | "qwen2" | "cohere2" => {
            "output.weight bias q_norm k_norm post_ gate_exps gate_shexp up_shexp"
        }
        "qwen3" | "qwen3moe" => "output.weight bias post_ gate_shexp up_shexp",
        "gemma3" => "output.weight bias gate_exps gate_shexp up_shexp",
        "bailingmoe2" => "bias post_",
        "gpt2" => "output.weight q_norm k_norm post_ gate.weight gate_exps gate_shexp up_shexp",
        _ => panic!("{family} is not listed"),
    };
    for (toy, family) in toys().zip(FAMILIES) {
        for name in toy.shapes.keys() {
            let mut parts = spare.split(' ').chain(spare_in(family.name).split(' '));
            let is_spare =
                parts.any(|part| name.contains(part)) && !name.ends_with("attn_output.weight");
            let mut damaged = toy.clone();
            damaged.shapes.remove(name);
            match damaged.logits() {
                Ok(_) => assert!(is_spare, "{} runs without {name}", family.name),
                Err(error) => assert!(
                    !is_spare && error.to_string().contains(name),
                    "{}, {name}: {error}",
                    family.name
                ),
            }
        }
    }
}

#[test]
fn damaged_keys_give_an_error_or_finite_logits() {
    let counts = [0, 1, 2, 3, 4, 5, 8, 1 << 16, 1 << 30, u32::MAX].map(Value::from);
    let numbers = [0.0, -1.0, 1.0, 1e-38, 1e38, f32::INFINITY, f32::NAN].map(Value::from);
    let others = [
        u64::MAX.into(),
        (-1i32).into(),
        "8".into(),
        vec![2u32].into(),
    ];
    let values = [&counts[..], &numbers, &others].concat();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(7), 0);
    for toy in toys() {
        let keys = Vec::from_iter(toy.metadata.iter().map(|(key, _)| key));
        for _ in 0..300 {
            let mut damaged = toy.clone();
            for _ in 0..random.usize(1..4) {
                let key = *random.choice(&keys).unwrap();
                match random.u8(..10) {
                    0 => drop(damaged.metadata.remove(key)),
                    1 => drop(
                        damaged
                            .shapes
                            .remove(random.choice(toy.shapes.keys()).unwrap()),
                    ),
                    _ => drop(
                        damaged
                            .metadata
                            .set(key, random.choice(&values).unwrap().clone()),
                    ),
                }
            }
            match damaged.logits() {
                Ok(logits) => assert!(logits.values.iter().all(|logit| logit.is_finite())),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
