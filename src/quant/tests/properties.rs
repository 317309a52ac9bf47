use fastrand::Rng;

use super::*;
use TensorType::*;

const ROW_LEN: usize = 256;
const CODEBOOK_TYPES: [TensorType; 7] = [IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S];

fn encodable() -> impl Iterator<Item = TensorType> {
    TensorType::ALL.iter().copied().filter(|&ty| can_encode(ty))
}

/// Every type, with and without importance.
fn cases(importance: &[f32]) -> impl Iterator<Item = (TensorType, Option<&[f32]>)> {
    encodable().flat_map(move |ty| [(ty, None), (ty, Some(importance))])
}

fn rows<'a>(values: &'a [f32], importance: Option<&'a [f32]>) -> Rows<'a> {
    let row_len = importance.map_or(ROW_LEN, <[f32]>::len);
    Rows {
        values,
        row_len,
        importance,
    }
}

/// Roughly normal, with deviation `size`.
fn bell(rng: &mut Rng, len: usize, size: f32) -> Vec<f32> {
    let mut draw = || (rng.f32() + rng.f32() + rng.f32() - 1.5) * 2.0 * size;
    (0..len).map(|_| draw()).collect()
}

fn mild_importance(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| 0.5 + rng.f32()).collect()
}

/// The squared error as a share of what storing zeros would give.
fn relative_error(ty: TensorType, rows: Rows) -> f64 {
    let weights = rows.importance.unwrap_or(&[1.0]).iter().cycle();
    let squares = rows.values.iter().zip(weights);
    let energy: f64 = squares
        .map(|(&value, &weight)| f64::from(weight) * f64::from(value).powi(2))
        .sum();
    squared_error(ty, rows) / energy
}

/// A loose bound on `relative_error` for bell-shaped weights: each bit should divide it by four.
fn error_bound(ty: TensorType) -> f64 {
    match ty {
        // These are for weights that are ternary already.
        TQ1_0 | TQ2_0 | Q2_0 => 0.7,
        _ => (8.0 * 0.25f64.powf(ty.bits_per_weight().min(10.0))).min(0.5),
    }
}

#[test]
fn ordinary_weights_come_back_close_at_every_usual_size() {
    let mut rng = Rng::with_seed(1);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for size in [0.002, 0.05, 1.0, 300.0] {
        let values = bell(&mut rng, 2 * ROW_LEN, size);
        for (ty, importance) in cases(&importance) {
            let error = relative_error(ty, rows(&values, importance));
            assert!(error < error_bound(ty), "{ty} at {size}: {error}");
        }
    }
}

#[test]
fn zeros_stay_zero() {
    let importance = mild_importance(&mut Rng::with_seed(2), ROW_LEN);
    for (ty, importance) in cases(&importance) {
        for zero in [0.0, -0.0] {
            assert_eq!(
                squared_error(ty, rows(&[zero; ROW_LEN], importance)),
                0.0,
                "{ty}"
            );
        }
    }
}

#[test]
fn constants_come_back_close() {
    let importance = mild_importance(&mut Rng::with_seed(3), ROW_LEN);
    for (ty, importance) in cases(&importance) {
        for constant in [0.37, -0.37, 24.0, -0.011] {
            let error = relative_error(ty, rows(&[constant; ROW_LEN], importance));
            let bound = match ty {
                MXFP4 => 0.05,
                // A codebook need not have a point whose coordinates are all equal.
                _ if CODEBOOK_TYPES.contains(&ty) => error_bound(ty),
                _ => 1e-4,
            };
            assert!(error < bound, "{ty} at {constant}: {error}");
        }
    }
}

#[test]
fn weights_of_one_sign_come_back_close() {
    let mut rng = Rng::with_seed(4);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for centre in [1.0, -1.0] {
        for size in [0.3, 0.01, 1e-4, 1e-7] {
            let values: Vec<f32> = bell(&mut rng, ROW_LEN, size)
                .iter()
                .map(|v| v + centre)
                .collect();
            for (ty, importance) in cases(&importance) {
                let error = relative_error(ty, rows(&values, importance));
                assert!(
                    error < error_bound(ty),
                    "{ty} at {centre} ± {size}: {error}"
                );
            }
        }
    }
}

#[test]
fn one_outlier_survives() {
    let mut rng = Rng::with_seed(5);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for (outlier, rest) in [(50.0, 0.02), (-50.0, 0.02), (3.0, 0.0), (-3.0, 0.0)] {
        let mut values = bell(&mut rng, ROW_LEN, rest);
        values[rng.usize(..ROW_LEN)] = outlier;
        for (ty, importance) in cases(&importance) {
            let error = relative_error(ty, rows(&values, importance));
            let bound = match ty {
                // These have no level at zero, so the outlier's neighbours share its size.
                _ if ty == Q1_0 || CODEBOOK_TYPES.contains(&ty) => 1.0,
                MXFP4 => 0.05,
                _ => 0.01,
            };
            assert!(error < bound, "{ty} with {outlier}: {error}");
        }
    }
}

#[test]
fn denormal_and_tiny_weights_decode_to_tiny_weights() {
    let mut rng = Rng::with_seed(6);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for size in [1e-44, 1e-39, 1e-37, 1e-25, 1e-19, 1e-12, 1e-9, 1e-7] {
        let values = bell(&mut rng, ROW_LEN, size);
        for (ty, importance) in cases(&importance) {
            let restored = decoded(ty, &encoded(ty, rows(&values, importance)).unwrap());
            assert!(
                restored.iter().all(|value| value.abs() < 1e-6),
                "{ty} at {size}"
            );
        }
    }
}

#[test]
fn huge_weights_are_stored_well_or_refused() {
    let mut rng = Rng::with_seed(7);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for size in [1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e12, 1e19, 1e30, 1e38] {
        let values = bell(&mut rng, ROW_LEN, size);
        for (ty, importance) in cases(&importance) {
            let rows = rows(&values, importance);
            match encoded(ty, rows) {
                Ok(_) => {
                    let error = relative_error(ty, rows);
                    assert!(error < error_bound(ty), "{ty} at {size}: {error}");
                }
                Err(error) => {
                    assert_eq!(error, CodecError::Overflow, "{ty} at {size}");
                    assert!(size > 1e4 && !matches!(ty, F32 | BF16), "{ty} at {size}");
                }
            }
        }
    }
}

#[test]
fn the_floats_overflow_exactly_where_rounding_reaches_infinity() {
    for (ty, limit) in [(F16, 65520.0), (BF16, f32::from_bits(0x7f7f_8000))] {
        for sign in [1.0, -1.0] {
            let outcome = |value: f32| encoded(ty, rows(&[sign * value; ROW_LEN], None)).err();
            assert_eq!(outcome(limit.next_down()), None);
            assert_eq!(outcome(limit), Some(CodecError::Overflow));
        }
    }
}

#[test]
fn nan_and_infinity_are_refused_wherever_they_are() {
    let mut rng = Rng::with_seed(8);
    let importance = mild_importance(&mut rng, ROW_LEN);
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for at in [0, rng.usize(..2 * ROW_LEN), 2 * ROW_LEN - 1] {
            let mut values = bell(&mut rng, 2 * ROW_LEN, 0.1);
            assert!(all_finite(&values));
            values[at] = bad;
            assert!(!all_finite(&values));
            for (ty, importance) in cases(&importance) {
                let outcome = encoded(ty, rows(&values, importance));
                assert_eq!(outcome, Err(CodecError::NotFinite), "{ty}: {bad} at {at}");
            }
        }
    }
}

#[test]
fn importance_of_any_size_leaves_the_weights_recognisable() {
    let mut rng = Rng::with_seed(9);
    let values = bell(&mut rng, ROW_LEN, 0.05);
    let sparse = (0..ROW_LEN).map(|_| f32::from(rng.u8(..8) == 0)).collect();
    let wild = (0..ROW_LEN).map(|_| 10f32.powi(rng.i32(-44..38))).collect();
    let constants = [0.0, 1e-44, 1e-30, f32::MAX].map(|constant| vec![constant; ROW_LEN]);
    for ty in encodable() {
        for importance in &constants {
            let restored = decoded(ty, &encoded(ty, rows(&values, Some(importance))).unwrap());
            let error = distance(&values, &restored) / distance(&values, &[0.0; ROW_LEN]);
            assert!(
                error < error_bound(ty),
                "{ty} at {}: {error}",
                importance[0]
            );
        }
        for importance in [&sparse, &wild] as [&Vec<f32>; 2] {
            let restored = decoded(ty, &encoded(ty, rows(&values, Some(importance))).unwrap());
            let error = distance(&values, &restored) / distance(&values, &[0.0; ROW_LEN]);
            assert!(error < 1.0, "{ty}, unweighted: {error}");
            let error = relative_error(ty, rows(&values, Some(importance)));
            // These ignore importance, and are too coarse to promise anything for a few weights.
            let exempt = matches!(ty, TQ1_0 | TQ2_0 | Q1_0 | Q2_0);
            assert!(
                exempt || error < error_bound(ty).sqrt(),
                "{ty}, weighted: {error}"
            );
        }
    }
}

fn distance(first: &[f32], second: &[f32]) -> f64 {
    first
        .iter()
        .zip(second)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum()
}

#[test]
fn bytes_do_not_depend_on_how_rows_are_grouped() {
    let mut rng = Rng::with_seed(10);
    for ty in encodable() {
        // Rows that end inside tiles, and more of them than one batch holds.
        let row_len = 3 * ty.block_len().max(32);
        let importance = mild_importance(&mut rng, row_len);
        let values = bell(
            &mut rng,
            (tile::BATCH_LEN + 1).next_multiple_of(row_len) + row_len,
            0.05,
        );
        let encode = |values| encoded(ty, rows(values, Some(&importance))).unwrap();
        let (first, rest) = values.split_at(row_len);
        assert!(
            encode(&values) == [encode(first), encode(rest)].concat(),
            "{ty}"
        );
        assert!(encode(&[]).is_empty());
    }
}

#[test]
fn bytes_do_not_depend_on_the_instruction_set() {
    let mut rng = Rng::with_seed(11);
    let importance: Vec<f32> = bell(&mut rng, ROW_LEN, 3.0)
        .iter()
        .map(|v| v.exp())
        .collect();
    let mut values = bell(&mut rng, 2 * ROW_LEN, 0.03);
    // Ties, both zeros, a group of one sign, a constant group, denormals and an outlier.
    values[..64].fill_with(|| f32::from(rng.i8(-8..=8)) / 64.0);
    values[64..96].fill_with(|| if rng.bool() { 0.0 } else { -0.0 });
    values[96..128].fill_with(|| rng.f32() / 8.0);
    values[128..160].fill(-0.02);
    values[160..192].fill_with(|| f32::from_bits(rng.u32(..1 << 23)));
    values[200] = 1.5;
    for (ty, importance) in cases(&importance) {
        let expected = encoded(ty, rows(&values, importance)).unwrap();
        for (name, level) in dispatch::available_levels() {
            let bytes = encoded_at(level, ty, rows(&values, importance)).unwrap();
            assert!(bytes == expected, "{ty} on {name}");
            let mut restored = vec![0.0; values.len()];
            decode_at(level, ty, &bytes, &mut restored).unwrap();
            assert!(restored == decoded(ty, &bytes), "{ty} on {name}");
        }
    }
}

#[test]
fn integers_and_doubles_are_read_but_hold_no_weights() {
    assert_eq!(decoded(I8, &[0xff, 7]), [-1.0, 7.0]);
    assert_eq!(decoded(I16, &(-300i16).to_le_bytes()), [-300.0]);
    assert_eq!(decoded(I32, &(-70_000i32).to_le_bytes()), [-70_000.0]);
    assert_eq!(
        decoded(I64, &(-1i64 << 40).to_le_bytes()),
        [-(2f32.powi(40))]
    );
    assert_eq!(decoded(F64, &0.1f64.to_le_bytes()), [0.1]);
    assert_eq!(
        encoded(I16, rows(&[0.0; ROW_LEN], None)),
        Err(CodecError::Unsupported)
    );
    let indices = encoded(I32, rows(&[70_000.0; ROW_LEN], None)).unwrap();
    assert_eq!(indices[..4], 70_000i32.to_le_bytes());
    assert!(!can_encode(I32) && !can_encode(I64));
    assert_eq!(decode(Q8_K, &[], &mut []), Err(CodecError::Unsupported));
    assert!(encodable().all(can_decode));
}
