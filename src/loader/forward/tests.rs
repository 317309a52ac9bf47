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
const SHAPES: &[(&str, &[u64])] = &[
    ("token_embd.weight", &[10, 8]),
    ("output_norm.weight", &[8]),
    ("output.weight", &[10, 8]),
    ("blk.0.attn_norm.weight", &[8]),
    ("blk.0.attn_q.weight", &[8, 8]),
    ("blk.0.attn_q.bias", &[8]),
    ("blk.0.attn_k.weight", &[4, 8]),
    ("blk.0.attn_k_norm.weight", &[4]),
    ("blk.0.attn_v.weight", &[4, 8]),
    ("blk.0.attn_output.weight", &[8, 8]),
    ("blk.0.ffn_norm.weight", &[8]),
    ("blk.0.ffn_gate.weight", &[6, 8]),
    ("blk.0.ffn_up.weight", &[6, 8]),
    ("blk.0.ffn_down.weight", &[8, 6]),
    ("blk.1.attn_norm.weight", &[8]),
    ("blk.1.attn_qkv.weight", &[16, 8]),
    ("blk.1.attn_output.weight", &[8, 8]),
    ("blk.1.ffn_norm.weight", &[8]),
    ("blk.1.ffn_gate_inp.weight", &[4, 8]),
    ("blk.1.exp_probs_b.bias", &[4]),
    ("blk.1.ffn_gate_exps.weight", &[4, 3, 8]),
    ("blk.1.ffn_up_exps.weight", &[4, 3, 8]),
    ("blk.1.ffn_down_exps.weight", &[4, 8, 3]),
];

/// Has every feature that its family can use.
#[derive(Clone)]
struct Toy {
    metadata: Metadata,
    shapes: BTreeMap<&'static str, Vec<u64>>,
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
        let mut shapes =
            BTreeMap::from_iter(SHAPES.iter().map(|&(name, shape)| (name, shape.into())));
        match family.pairing {
            Some(_) => shapes.insert("rope_freqs.weight", vec![2]),
            None => shapes.insert(POSITIONS, vec![16, 8]),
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
        let tensors = self.shapes.iter().map(|(&name, shape)| {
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
        for (&name, shape) in &toy.shapes {
            let mut wrong = vec![[&[2], &shape[..]].concat(), shape[1..].to_vec()];
            for (axis, len) in (0..shape.len()).flat_map(|axis| [(axis, 1), (axis, 5)]) {
                wrong.push([&shape[..axis], &[len], &shape[axis + 1..]].concat());
            }
            for shape in wrong {
                let mut damaged = toy.clone();
                damaged.shapes.insert(name, shape.clone());
                assert!(damaged.logits().is_err(), "{name} {shape:?}");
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
                    1 => drop(damaged.shapes.remove(random.choice(SHAPES).unwrap().0)),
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
