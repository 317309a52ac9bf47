//! Importance matrices: their coverage is checked before any work.

use crate::support::{TinyModel, Workspace};

const UP: &str = "blk.0.ffn_up.weight";
const PARTS: [&str; 7] = [
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
];

type Entries = Vec<(String, Vec<f32>)>;

/// In llama-imatrix's older format.
fn matrix(width: usize, change: impl FnOnce(&mut Entries)) -> Vec<u8> {
    let skewed: Vec<f32> = (0..width)
        .map(|column| [100.0, 1.0, 0.0][column % 3])
        .collect();
    let mut entries = PARTS
        .map(|part| (format!("blk.0.{part}.weight"), skewed.clone()))
        .to_vec();
    change(&mut entries);
    let number = |n: usize| (n as u32).to_le_bytes();
    let mut bytes = number(entries.len()).to_vec();
    for (name, values) in entries {
        bytes.extend(
            [
                &number(name.len())[..],
                name.as_bytes(),
                &number(1),
                &number(values.len()),
            ]
            .concat(),
        );
        bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    bytes
}

fn workspace(width: usize) -> Workspace {
    let workspace = Workspace::with(&TinyModel::llama_sized(width, 1));
    workspace.run("--model model in.gguf").succeeds();
    workspace.write("m.dat", matrix(width, |_| ()));
    workspace
}

#[test]
fn the_matrix_applies_to_the_tensors_that_are_asked_for() {
    let workspace = workspace(64);
    let tensors = |flags: &str| {
        workspace
            .run(&format!("quantize Q4_0 in.gguf q.gguf {flags}"))
            .succeeds();
        workspace.tensors("q.gguf")
    };
    let (plain, weighted) = (tensors(""), tensors("--imatrix m.dat"));
    let other = "blk.0.attn_q.weight";
    assert!(plain[UP] != weighted[UP] && plain[other] != weighted[other]);
    let only = tensors("--imatrix m.dat --include-weights ffn_up");
    assert!(only[UP] == weighted[UP] && only[other] == plain[other]);
    let except = tensors("--imatrix m.dat --exclude-weights ffn_up");
    assert!(except[UP] == plain[UP] && except[other] == weighted[other]);

    workspace
        .run("--model model direct.gguf --outtype Q4_0 --imatrix m.dat")
        .succeeds();
    assert!(workspace.tensors("direct.gguf") == weighted);
    assert_eq!(
        workspace.inspect("direct.gguf")["metadata"]["quantize.imatrix.entries_count"],
        7
    );
}

#[test]
fn entries_that_are_missing_zero_or_wrong() {
    let workspace = workspace(64);
    let run = |change: fn(&mut Entries)| {
        workspace.write("m.dat", matrix(64, change));
        workspace.run("quantize Q4_0 in.gguf q.gguf --imatrix m.dat")
    };
    run(|entries| entries[5].1.truncate(63)).fails(&["m.dat", UP, "63 values, not 64"]);
    run(|entries| entries[5].1[3] = f32::NAN).fails(&["m.dat", UP, "NaN"]);
    run(|entries| entries.iter_mut().for_each(|e| e.0.push('x'))).fails(&["no entry for any"]);
    assert_eq!(workspace.files(), ["in.gguf", "m.dat"]);

    run(|entries| drop(entries.remove(5)))
        .succeeds()
        .says(&["warning", "no entry", UP]);
    run(|entries| entries[5].1.fill(1.0)).succeeds();
    let neutral = workspace.read("q.gguf");
    run(|entries| entries[5].1.fill(0.0))
        .succeeds()
        .says(&["warning", UP, "neutral"]);
    assert!(workspace.read("q.gguf") == neutral);
}

#[test]
fn a_type_that_needs_a_matrix_says_so_before_starting() {
    let workspace = workspace(256);
    for ty in ["IQ1_S", "IQ2_M", "IQ3_XXS", "Q2_K_S"] {
        workspace
            .run(&format!("quantize {ty}"))
            .fails(&[ty, "--imatrix"]);
    }
    workspace.write("m.dat", matrix(256, |entries| drop(entries.remove(5))));
    workspace
        .run("quantize IQ2_XS --imatrix m.dat")
        .fails(&["is needed for blk.0.ffn_up"]);
    assert_eq!(workspace.files(), ["in.gguf", "m.dat"]);
}

#[test]
fn a_malformed_matrix_is_refused() {
    let workspace = workspace(64);
    let whole = workspace.read("m.dat");
    let with_huge_number_at =
        |at: usize| [&whole[..at], &[0xFF, 0xFF, 0xFF, 0x7F], &whole[at + 4..]].concat();
    let value_count_at = 12 + "blk.0.attn_q.weight".len();
    let cases = [
        vec![],
        whole[..100].to_vec(),
        with_huge_number_at(0),
        with_huge_number_at(4),
        with_huge_number_at(value_count_at),
        workspace.read("in.gguf"),
    ];
    for bytes in cases {
        workspace.write("m.dat", bytes);
        let run = workspace.run("quantize Q4_0 in.gguf --imatrix m.dat");
        run.fails(&["m.dat", "not a usable importance matrix"]);
    }
}
