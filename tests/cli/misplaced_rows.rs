//! `convert verify` finds rows in the wrong place in every type, and passes awkward right files.

use crate::support::{TinyModel, Workspace};

const WIDTH: usize = 256;
const VERIFY: &str = "verify out.gguf --model model";
const UP: &str = "blk.0.ffn_up.weight";
/// The matrices of a layer whose rows are `WIDTH` long.
const WIDE: [&str; 5] = ["attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"];
const COARSE_TYPES: [&str; 6] = ["q2_k", "iq3_s", "iq2_xs", "iq1_s", "tq2_0", "q1_0"];

/// Each of the `WIDE` matrices has `rows` rows.
fn model(layers: usize, rows: usize) -> TinyModel {
    let mut model = TinyModel::llama_sized(WIDTH, layers);
    for (setting, value) in [
        ("intermediate_size", rows),
        ("head_dim", rows / 2),
        ("num_attention_heads", 2),
        ("max_position_embeddings", 64),
    ] {
        model.config[setting] = value.into();
    }
    for name in Vec::from_iter(model.tensors.keys().cloned()) {
        if name.contains("o_proj") || name.contains("down_proj") {
            model.add(&name, &[WIDTH, rows]);
        } else if name.contains("_proj") {
            model.add(&name, &[rows, WIDTH]);
        }
    }
    model
}

/// One layer, in which `change` sets each weight of `UP` from its row, column and random value.
fn model_with(change: impl Fn(usize, usize, f32) -> f32) -> TinyModel {
    let mut model = model(1, 96);
    let values = model.values("model.layers.0.mlp.up_proj.weight");
    for (index, value) in values.iter_mut().enumerate() {
        *value = change(index / WIDTH, index % WIDTH, *value);
    }
    model
}

/// The same for every row.
fn common(column: usize) -> f32 {
    fastrand::Rng::with_seed(column as u64).f32() * 0.16 - 0.08
}

/// With an importance matrix, which the coarsest types need.
fn workspace(model: &TinyModel) -> Workspace {
    let workspace = Workspace::with(model);
    let sentence = |n: u32| format!("Ship {} passed the tower at {n}. ", n * 37);
    workspace.write("text.txt", String::from_iter((0..20).map(sentence)));
    let gather = "imatrix f16.gguf --text text.txt -o matrix.gguf --chunks 1";
    for line in ["--model model f16.gguf --outtype f16", gather] {
        workspace.run(line).succeeds();
    }
    workspace
}

/// Writes out.gguf with the `WIDE` matrices in the type `ty`, and sees that it passes.
fn convert(workspace: &Workspace, ty: &str, options: &str) {
    let types = format!("--outtype q8_0 --tensor-type ({})\\.={ty}", WIDE.join("|"));
    let line = format!("--model model out.gguf {types} {options}");
    workspace.run(&line).succeeds();
    assert_eq!(workspace.tensors("out.gguf")[UP].ty.to_lowercase(), ty);
    workspace.run(VERIFY).succeeds();
}

/// Lets `damage` rearrange the rows of each of the named tensors.
fn rearrange(workspace: &Workspace, names: &[&str], mut damage: impl FnMut(&mut [&[u8]])) {
    let (mut file, tensors) = (workspace.read("out.gguf"), workspace.tensors("out.gguf"));
    for &name in names {
        let tensor = &tensors[name];
        let mut rows = Vec::from_iter(tensor.bytes.chunks(tensor.bytes.len() / tensor.shape[1]));
        damage(&mut rows);
        file[tensor.offset..][..tensor.bytes.len()].copy_from_slice(&rows.concat());
    }
    workspace.write("out.gguf", file);
}

/// Swaps a seeded pair of rows in each of 20 matrices. A message names four, and counts the rest.
fn catches_twenty_swaps(types: &[&str], options: &str) {
    let workspace = workspace(&model(4, 32));
    let in_layer = |layer| WIDE.map(|part| format!("blk.{layer}.{part}.weight"));
    let names = Vec::from_iter((0..4).flat_map(in_layer));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let mut random = fastrand::Rng::with_seed(13);
    for ty in types {
        convert(&workspace, ty, options);
        rearrange(&workspace, &names, |rows| {
            let first = random.usize(..rows.len());
            rows.swap(first, (first + random.usize(1..rows.len())) % rows.len());
        });
        workspace.run(VERIFY).fails(&["and 16 more"]);
    }
}

#[test]
fn twenty_of_twenty_swaps_in_each_plain_type() {
    let types = "f32 f16 bf16 q8_0 q6_k q5_k q5_1 q5_0 q4_k q4_1 q4_0 iq4_nl iq4_xs mxfp4 q3_k \
        q2_k tq2_0 tq1_0 q1_0";
    catches_twenty_swaps(&Vec::from_iter(types.split(' ')), "");
}

#[test]
fn twenty_of_twenty_swaps_in_each_codebook_type() {
    let types = "iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s";
    catches_twenty_swaps(&Vec::from_iter(types.split(' ')), "--imatrix matrix.gguf");
}

#[test]
fn twenty_of_twenty_swaps_in_calibrated_files() {
    let options = "--calibrate ./text.txt --chunks 1";
    catches_twenty_swaps(&["q3_k", "q2_k", "iq1_s"], options);
}

#[test]
fn a_run_of_reversed_rows() {
    let workspace = workspace(&model(1, 256));
    convert(&workspace, "iq2_xs", "--imatrix matrix.gguf");
    rearrange(&workspace, &[UP], |rows| rows[64..128].reverse());
    workspace.run(VERIFY).fails(&[UP, "holds the source's row"]);
}

#[test]
fn a_row_of_another_tensor() {
    let workspace = workspace(&model(1, 32));
    for ty in COARSE_TYPES {
        convert(&workspace, ty, "--imatrix matrix.gguf");
        let (mut file, tensors) = (workspace.read("out.gguf"), workspace.tensors("out.gguf"));
        let foreign = &tensors["blk.0.ffn_gate.weight"].bytes;
        let len = foreign.len() / 32;
        file[tensors[UP].offset + 5 * len..][..len].copy_from_slice(&foreign[..len]);
        workspace.write("out.gguf", file);
        workspace.run(VERIFY).fails(&[UP, "row 5"]);
    }
}

#[test]
fn swaps_and_copies_among_rows_that_are_alike() {
    // Any two rows correlate by a half.
    let workspace = workspace(&model_with(|_, column, value| common(column) + value));
    for ty in COARSE_TYPES {
        for (is_swap, named) in [
            (true, "row 7 holds the source's row 70"),
            (false, "row 70 holds the source's row 7"),
        ] {
            convert(&workspace, ty, "--imatrix matrix.gguf");
            rearrange(&workspace, &[UP], |rows| match is_swap {
                true => rows.swap(7, 70),
                false => rows[70] = rows[7],
            });
            workspace.run(VERIFY).fails(&[UP, named]);
        }
    }
}

#[test]
fn near_copies_zeros_and_outliers_raise_no_alarm() {
    let workspace = workspace(&model_with(|row, column, value| match row {
        // Unused tokens: equal, nearly equal, or one vector at several lengths.
        0..4 => common(column),
        4..24 => common(column) + value * (row - 3) as f32 / 100.0,
        24..32 => common(column) * (row - 20) as f32 / 8.0,
        32..36 => 0.0,
        36..44 => value / 10f32.powi(row as i32 - 35),
        // One outlier in the same column, beside small weights of several sizes.
        44..64 if column == 9 => 2.0,
        44..64 => value * (row - 44) as f32 / 4.0,
        64..80 if column == row => 30.0,
        _ => value,
    }));
    for ty in COARSE_TYPES.into_iter().chain(["q4_0", "q4_k", "q8_0"]) {
        convert(&workspace, ty, "--imatrix matrix.gguf");
    }
    for ty in ["q2_k", "iq1_s"] {
        convert(&workspace, ty, "--calibrate ./text.txt --chunks 1");
    }
}
