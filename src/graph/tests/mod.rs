//! The oracle judges the values. These tests cover what it does not: damage, batches and threads.

mod toys;

use super::{Cache, Pass, Pooling};
use crate::error::Result;
use crate::gguf::Value;
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;
use toys::{TOYS, Toy};

const TOKENS: [TokenId; 12] = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8];
const LEN: usize = 6;

fn as_batch(pass: Pass) -> Result<Matrix> {
    pass.finish(&pass.run(&TOKENS, LEN, &|| ())?.hidden)
}

/// Each sequence on its own, and if the model generates, each token.
fn in_steps(pass: Pass) -> Result<Matrix> {
    let mut states = Matrix::default();
    for sequence in TOKENS.chunks(LEN) {
        let (mut cache, tokens) = match pass.network.decoder_start() {
            _ if !pass.network.generates() => {
                states.append(&pass.embedding(sequence, Pooling::None)?);
                continue;
            }
            Some(start) => (
                Cache::replying_to(&sequence[..3]),
                [&[start], &sequence[4..]].concat(),
            ),
            None => (Cache::default(), sequence.to_vec()),
        };
        for token in tokens {
            states.append(&pass.extend(&[token], &mut cache, &|| ())?);
        }
    }
    Ok(states)
}

fn refusal(toy: &Toy) -> Option<String> {
    toy.with_pass(1, |_| Ok(()))
        .err()
        .map(|error| error.to_string())
}

#[test]
fn a_batch_and_cached_steps_agree_whatever_the_threads() {
    for toy in &*TOYS {
        let (name, together) = (toy.architecture, toy.with_pass(1, as_batch).unwrap().values);
        assert_eq!(
            together,
            toy.with_pass(3, as_batch).unwrap().values,
            "{name}"
        );
        let stepwise = toy.with_pass(1, in_steps).unwrap().values;
        assert_eq!(together.len(), stepwise.len(), "{name}");
        let largest = together.iter().fold(0f32, |most, x| most.max(x.abs()));
        let is_close = |(a, b): (&f32, f32)| (a - b).abs() < 1e-3 * largest;
        assert!(together.iter().zip(stepwise).all(is_close), "{name}");
    }
}

#[test]
fn a_missing_misshapen_or_unknown_tensor_is_named() {
    for toy in &*TOYS {
        let is_sampled = |name: &&String| !name.contains("blk.") || name.contains("blk.1.");
        for name in toy.shapes.keys().filter(is_sampled) {
            let shape = &toy.shapes[name];
            let (mut lacking, mut misshapen) = (toy.clone(), toy.clone());
            lacking.shapes.remove(name);
            misshapen
                .shapes
                .insert(name.clone(), [&[2, 7], &shape[..]].concat());
            for damaged in [lacking, misshapen] {
                let refusal = refusal(&damaged).unwrap_or_default();
                assert!(
                    refusal.contains(name),
                    "{}, {name}: {refusal}",
                    toy.architecture
                );
            }
        }
        let mut larger = toy.clone();
        larger.shapes.insert("blk.0.novelty.weight".into(), vec![8]);
        assert!(
            refusal(&larger)
                .unwrap()
                .contains("does not cover the tensors blk.0.novelty")
        );
    }
}

#[test]
fn damage_gives_an_error_or_finite_states() {
    let counts = [0, 1, 2, 3, 4, 5, 8, 1 << 16, 1 << 30, u32::MAX].map(Value::from);
    let numbers = [0.0, -1.0, 1.0, 1e-38, 1e38, f32::INFINITY, f32::NAN].map(Value::from);
    let others = [
        u64::MAX.into(),
        (-1i32).into(),
        "8".into(),
        vec![2u32].into(),
    ];
    let values = [&counts[..], &counts, &numbers, &others].concat();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(7), 0);
    for toy in &*TOYS {
        let keys = Vec::from_iter(toy.metadata.iter().map(|(key, _)| key));
        for _ in 0..40 {
            let mut damaged = toy.clone();
            for _ in 0..random.usize(1..6) {
                let key = *random.choice(&keys).unwrap();
                let shape = random.choice(damaged.shapes.values_mut()).unwrap();
                match (random.u8(..12), random.choice(shape)) {
                    (0, _) => drop(damaged.metadata.remove(key)),
                    (1, Some(len)) => *len = random.u64(1..9),
                    _ => drop(
                        damaged
                            .metadata
                            .set(key, random.choice(&values).unwrap().clone()),
                    ),
                }
            }
            match damaged.with_pass(1, as_batch) {
                Ok(states) => assert!(states.values.iter().all(|value| value.is_finite())),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
