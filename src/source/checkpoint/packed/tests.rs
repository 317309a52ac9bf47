//! How packed weights are read. What their values must be is tested on whole models.

use std::sync::atomic::{AtomicU64, Ordering};

use safetensors::Dtype::{self, F8_E4M3, F16, I32, I64};
use serde_json::json;

use super::scheme::Choice;
use super::*;
use crate::report::Silent;
use crate::source::Reader;
use crate::source::checkpoint::entry::Entry;

const OUTPUTS: u64 = 544;
const INPUTS: u64 = 96;
const GROUPS: u64 = 3;

/// One part in each file.
#[derive(Default)]
struct Files {
    parts: Vec<Vec<u8>>,
    reads: AtomicU64,
}

impl Storage for Files {
    fn read_at(&self, file: usize, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        buffer.copy_from_slice(&self.parts[file][offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn describe(&self, file: usize) -> String {
        file.to_string()
    }
}

fn entry(name: String, dtype: Dtype, shape: Vec<u64>, file: usize) -> Entry {
    Entry {
        name,
        dtype,
        shape,
        strides: None,
        file,
        offset: 0,
    }
}

fn random_weight(scheme: Choice, parts: &[(&str, Dtype, &[u64])]) -> (Tensor, Files) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut entries, mut files) = (Entries::new(), Files::default());
    for (file, &(part, dtype, shape)) in parts.iter().enumerate() {
        let entry = entry(format!("up.{part}"), dtype, shape.into(), file);
        let group = |_| random.u32(..GROUPS as u32).to_le_bytes();
        files.parts.push(match part {
            "g_idx" => (0..INPUTS).flat_map(group).collect(),
            "weight_shape" => [OUTPUTS, INPUTS].map(u64::to_le_bytes).concat(),
            // Without this bit, no float is NaN.
            _ => Vec::from_iter((0..entry.byte_len()).map(|_| random.u8(..) & !0x20)),
        });
        entries.insert(entry.name.clone(), entry);
    }
    let weights = unpack_all(&*scheme.unwrap(), &mut entries, &files, &Silent);
    assert!(entries.is_empty());
    (weights.unwrap().remove("up.weight").unwrap(), files)
}

fn transposed_weights() -> [(Tensor, Files); 2] {
    let scales = ("scales", F16, &[GROUPS, OUTPUTS][..]);
    let gptq = [
        ("qweight", I32, &[INPUTS * 3 / 32, OUTPUTS][..]),
        ("qzeros", I32, &[GROUPS, OUTPUTS * 3 / 32]),
        ("g_idx", I32, &[INPUTS]),
        scales,
    ];
    let awq = [
        ("qweight", I32, &[INPUTS, OUTPUTS / 8][..]),
        ("qzeros", I32, &[GROUPS, OUTPUTS / 8]),
        scales,
    ];
    [
        random_weight(gptq::scheme(&json!({})), &gptq),
        random_weight(awq::scheme(&json!({})), &awq),
    ]
}

#[test]
fn any_range_is_that_part_of_the_whole() {
    let three_bits = json!({"config_groups": {"all": {"weights": {"num_bits": 3}}}});
    let compressed = [
        ("weight_packed", I32, &[OUTPUTS, INPUTS * 3 / 32][..]),
        ("weight_zero_point", I32, &[OUTPUTS * 3 / 32, GROUPS]),
        ("weight_scale", F16, &[OUTPUTS, GROUPS]),
        ("weight_shape", I64, &[2]),
    ];
    let experts = [
        ("weight", F8_E4M3, &[4, 130, 200][..]),
        ("weight_scale_inv", F16, &[4, 2, 2]),
    ];
    let others = [
        random_weight(compressed_tensors::scheme(&three_bits), &compressed),
        random_weight(fp8::transformers(&json!({})), &experts),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for (weight, files) in transposed_weights().into_iter().chain(others) {
        let mut whole = vec![f32::NAN; weight.len() as usize];
        Reader::new(&files).read(&weight, 0, &mut whole).unwrap();
        let mut reader = Reader::new(&files);
        for _ in 0..200 {
            let start = random.usize(..whole.len());
            let mut part = vec![f32::NAN; random.usize(1..700).min(whole.len() - start)];
            reader.read(&weight, start as u64, &mut part).unwrap();
            assert!(part == whole[start..][..part.len()]);
        }
    }
}

#[test]
fn the_rows_of_a_transposed_weight_share_their_reads() {
    for (weight, files) in transposed_weights() {
        let (mut reader, mut row) = (Reader::new(&files), [0.0; INPUTS as usize]);
        for output in 0..OUTPUTS {
            reader.read(&weight, output * INPUTS, &mut row).unwrap();
        }
        assert!(files.reads.into_inner() < weight.len() / 128);
    }
}

#[test]
fn the_experts_of_a_mixture_share_one_read_of_their_shape() {
    let parts = [
        ("weight_shape", I64, vec![2]),
        ("weight_packed", I32, vec![OUTPUTS, INPUTS / 4]),
        ("weight_scale", F16, vec![OUTPUTS, GROUPS]),
    ];
    let mut entries = Entries::new();
    for expert in 0..100 {
        for (part, dtype, shape) in parts.clone() {
            let entry = entry(format!("experts.{expert}.up.{part}"), dtype, shape, 0);
            entries.insert(entry.name.clone(), entry);
        }
    }
    let mut files = Files::default();
    (files.parts).push([OUTPUTS, INPUTS].map(u64::to_le_bytes).concat());
    let scheme = compressed_tensors::scheme(&json!({"config_groups": {"all": {"weights": {}}}}));
    let weights = unpack_all(&*scheme.unwrap(), &mut entries, &files, &Silent).unwrap();
    assert_eq!(weights["experts.99.up.weight"].shape(), [OUTPUTS, INPUTS]);
    assert_eq!(files.reads.into_inner(), 1);
}
