//! The expected values come from libggml-base of llama.cpp build 9222: `dequantize_row_*` and
//! `ggml_quantize_chunk`, on the inputs made here.

use super::*;
use TensorType::*;

const ROW_LEN: usize = 512;

/// Unlike a library's generator, this one can never change.
fn noise(len: usize, mut state: u64) -> Vec<u8> {
    let mut next = || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..len).map(|_| next()).collect()
}

/// Bell-shaped multiples of 1/4096, so that ties are common.
fn weights() -> Vec<f32> {
    let bytes = noise(4 * 32 * ROW_LEN, 2);
    let sums = bytes
        .chunks(4)
        .map(|four| four.iter().copied().map(f32::from).sum::<f32>());
    sums.map(|sum| (sum - 510.0) / 4096.0).collect()
}

fn fnv1a(bytes: impl IntoIterator<Item = u8>) -> u32 {
    bytes.into_iter().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

#[test]
fn decoders_give_ggmls_values_for_random_bytes() {
    let recorded = [
        (F16, 0xa41d_ea36),
        (BF16, 0x2025_b710),
        (Q8_0, 0xaed0_e07f),
        (Q4_0, 0x949f_b0dd),
        (Q4_1, 0x79f6_60d0),
        (Q5_0, 0xbce3_7e1c),
        (Q5_1, 0xae22_8aed),
        (TQ1_0, 0xf36d_9f90),
        (TQ2_0, 0x057f_b660),
        (Q1_0, 0x9ac8_5ac5),
        (MXFP4, 0x8fc9_f173),
        (Q2_K, 0xc167_e6a0),
        (Q3_K, 0xeaca_eee0),
        (Q4_K, 0xee2d_3fe5),
        (Q5_K, 0x9d8d_e203),
        (Q6_K, 0xe41e_fc6e),
        (IQ4_NL, 0x4082_4f0a),
        (IQ4_XS, 0xe449_3b9b),
    ];
    for (ty, hash) in recorded {
        let values = decoded(ty, &noise(ty.bytes_for(1024) as usize, 1));
        let values = values
            .iter()
            .map(|&value| if value.is_nan() { 0.0 } else { value });
        assert_eq!(fnv1a(values.flat_map(f32::to_le_bytes)), hash, "{ty}");
    }
}

#[test]
fn types_with_no_search_give_ggmls_bytes() {
    let recorded = [
        (F16, 0xc7cd_235b),
        (BF16, 0x9a04_aa06),
        (Q8_0, 0xdb6c_79e6),
        (Q4_0, 0x82d2_30a4),
        (Q4_1, 0xded1_d700),
        (Q5_0, 0xd38c_9310),
        (Q5_1, 0x57b3_9f92),
        (TQ1_0, 0xbca6_c07d),
        (TQ2_0, 0xfb5b_e67d),
        (Q1_0, 0x4d66_7151),
        (MXFP4, 0x02c0_1678),
    ];
    let rows = Rows {
        values: &weights(),
        row_len: ROW_LEN,
        importance: None,
    };
    for (ty, hash) in recorded {
        assert_eq!(fnv1a(encoded(ty, rows).unwrap()), hash, "{ty}");
    }
}

#[test]
fn searched_types_have_less_error_than_ggmls() {
    // The type, whether it is given importance, and ggml's squared error.
    let recorded = [
        (Q4_0, true, 2.5443e+03),
        (Q4_1, true, 1.8163e+03),
        (Q5_0, true, 6.4423e+02),
        (Q5_1, true, 4.2999e+02),
        (Q2_K, false, 1.7258e+00),
        (Q2_K, true, 2.6019e+04),
        (Q3_K, false, 4.4760e-01),
        (Q3_K, true, 8.0664e+03),
        (Q4_K, false, 9.8661e-02),
        (Q4_K, true, 1.8661e+03),
        (Q5_K, false, 2.5194e-02),
        (Q5_K, true, 4.8267e+02),
        (Q6_K, false, 6.0942e-03),
        (Q6_K, true, 1.1460e+02),
        (IQ4_NL, false, 1.1368e-01),
        (IQ4_NL, true, 2.2588e+03),
        (IQ4_XS, false, 1.1513e-01),
        (IQ4_XS, true, 2.3010e+03),
    ];
    let values = weights();
    let importance: Vec<f32> = noise(ROW_LEN, 3)
        .iter()
        .map(|&byte| (f32::from(byte) + 1.0).powi(2))
        .collect();
    for (ty, weighted, theirs) in recorded {
        let rows = Rows {
            values: &values,
            row_len: ROW_LEN,
            importance: weighted.then_some(&importance),
        };
        let ours = squared_error(ty, rows);
        assert!(
            ours <= theirs,
            "{ty}, weighted: {weighted}: {ours} against {theirs}"
        );
    }
}
