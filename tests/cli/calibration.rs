//! `--calibrate` and the target sizes.

use serde_json::json;

use crate::adapters::TinyAdapter;
use crate::support::{TinyModel, Workspace};

const SHORT: &str = "--chunks 2";
const LOUD_NORM: &str = "blk.0.attn_norm.weight";

fn workspace(mut model: TinyModel) -> Workspace {
    model.config["max_position_embeddings"] = json!(64);
    let workspace = Workspace::with(&model);
    let sentence = |n: u32| {
        format!(
            "Ship {} passed the tower at {n}, heading {}. ",
            n * 37,
            n % 7
        )
    };
    workspace.write("text.txt", String::from_iter((0..40).map(sentence)));
    workspace
}

#[test]
fn codes_change_and_types_and_sizes_stay() {
    for model in [
        TinyModel::llama(),
        TinyModel::cohere2(),
        TinyModel::sarvam(),
    ] {
        let workspace = workspace(model);
        workspace
            .run("--model model plain.gguf --outtype Q4_0")
            .succeeds();
        let line = format!("--model model out.gguf --outtype Q4_0 --calibrate ./text.txt {SHORT}");
        for line in [format!("{line} --dry-run"), line] {
            let forecast = ["128 tokens takes about", "of memory", "of disk space"];
            workspace.run(&line).succeeds().says(&forecast);
        }
        let (plain, calibrated) = (
            workspace.tensors("plain.gguf"),
            workspace.tensors("out.gguf"),
        );
        assert!(plain.keys().eq(calibrated.keys()));
        for (name, tensor) in calibrated
            .iter()
            .filter(|(name, _)| name.starts_with("blk."))
        {
            assert_eq!(
                (&tensor.ty, &tensor.shape),
                (&plain[name].ty, &plain[name].shape)
            );
            assert_eq!(
                tensor.bytes == plain[name].bytes,
                tensor.ty == "F32",
                "{name}"
            );
        }
        let keys = &workspace.inspect("out.gguf")["metadata"];
        assert_eq!(keys["quantize.calibration.text"], "text.txt");
        assert_eq!(keys["quantize.calibration.token_count"], 128);
        workspace.run("verify out.gguf --model model").succeeds();
    }
}

#[test]
fn bytes_depend_on_neither_threads_nor_route_nor_company() {
    let workspace = workspace(TinyModel::sarvam());
    let calibrate = format!("--calibrate {SHORT}");
    for line in [
        format!("--model model one.gguf --outtype Q4_0 --threads 1 {calibrate}"),
        format!("--model model many.gguf --outtype Q4_0,Q5_1,F16 --threads 100000 {calibrate}"),
        "--model model full.gguf".into(),
        format!("quantize Q4_0 full.gguf later.gguf {calibrate}"),
    ] {
        workspace.run(&line).succeeds();
    }
    assert!(workspace.read("one.gguf") == workspace.read("many-Q4_0.gguf"));
    assert!(workspace.tensors("one.gguf") == workspace.tensors("later.gguf"));

    workspace
        .run("quantize Q8_0 one.gguf again.gguf --allow-requantize")
        .succeeds();
    let method = |name| workspace.inspect(name)["metadata"]["quantize.calibration.method"].clone();
    assert!(method("later.gguf").is_string());
    assert!(method("many-F16.gguf").is_null() && method("again.gguf").is_null());
}

/// One channel of a norm, and one row of an `up` matrix, are 64 times too large.
fn with_loud_channels() -> Workspace {
    let mut model = TinyModel::llama();
    model.values("model.layers.0.input_layernorm.weight")[3] *= 64.0;
    let row = &mut model.values("model.layers.1.mlp.up_proj.weight")[..64];
    row.iter_mut().for_each(|weight| *weight *= 64.0);
    workspace(model)
}

#[test]
fn loud_channels_are_scaled_down_in_calibrated_outputs_alone() {
    let workspace = with_loud_channels();
    let run = |flags: &str| workspace.run(&format!("--model model {flags}")).succeeds();
    run(&format!("out.gguf --outtype Q8_0,F16 --calibrate {SHORT}"))
        .says(&["scaled down 2 channels", "--no-rescale"]);
    run(&format!(
        "kept.gguf --outtype Q8_0 --no-rescale --calibrate {SHORT}"
    ));
    run("plain.gguf --outtype F16");
    let channel = |file: &str| workspace.tensors(file)[LOUD_NORM].floats()[3];
    assert_eq!(channel("out-Q8_0.gguf") * 2.0, channel("plain.gguf"));
    assert_eq!(channel("kept.gguf"), channel("plain.gguf"));
    let key = |file| workspace.inspect(file)["metadata"]["quantize.rescaled"].clone();
    assert_eq!([key("out-Q8_0.gguf"), key("kept.gguf")], [true, false]);
    assert!(workspace.read("out-F16.gguf") == workspace.read("plain.gguf"));
    workspace
        .run("verify out-Q8_0.gguf --model model")
        .succeeds();
}

#[test]
fn a_channel_that_is_zero_at_first_is_not_halved_before_a_squared_relu() {
    let mut model = TinyModel::llama_sized(64, 1);
    model.config["architectures"] = json!(["ArceeForCausalLM"]);
    model.config["model_type"] = json!("arcee");
    model.tensors.retain(|name, _| !name.contains("gate_proj"));
    model
        .values("model.layers.0.self_attn.o_proj.weight")
        .fill(0.0);
    model
        .values("model.layers.0.post_attention_layernorm.weight")
        .fill(1.0);
    // The first channel of `up` reads one value of the embedding, which only `z` makes positive.
    let row = &mut model.values("model.layers.0.mlp.up_proj.weight")[..64];
    row.fill(0.0);
    row[0] = 2.0;
    let z = model.tokenizer["model"]["vocab"]["z"].as_u64().unwrap() as usize;
    for (id, row) in (model.values("model.embed_tokens.weight").chunks_mut(64)).enumerate() {
        row[0] = if id == z { 0.125 } else { -0.125 };
    }
    let workspace = workspace(model);
    workspace.write("t.txt", format!("ABCDEFGHIJKLMNOPQ{}", "z".repeat(200)));
    let line = format!("--model model out.gguf --outtype Q8_0 --calibrate t.txt {SHORT}");
    workspace.run(&line).succeeds();
    assert_eq!(
        workspace.inspect("out.gguf")["metadata"]["quantize.rescaled"],
        false
    );
}

#[test]
fn no_adapter_is_merged_into_a_rescaled_file_or_its_descendants() {
    let workspace = with_loud_channels();
    TinyAdapter::new().save(&workspace, "tune");
    let line = format!("--model model out.gguf --outtype Q8_0 --calibrate {SHORT}");
    workspace.run(&line).succeeds();
    (workspace.run("quantize Q4_0 out.gguf again.gguf --allow-requantize")).succeeds();
    workspace.run("verify again.gguf --model model").succeeds();
    for line in ["out.gguf --lora tune", "again.gguf --lora tune --lora-only"] {
        (workspace.run(&format!("--model {line}"))).fails(&["rescaled", "--no-rescale"]);
    }
}

#[test]
fn an_importance_matrix_for_a_rescaled_file_gets_a_warning() {
    let workspace = with_loud_channels();
    workspace.run("imatrix model --chunks 1").succeeds();
    for (flag, is_warned) in [("", true), ("--no-rescale", false)] {
        let line = format!("--model model out.gguf --outtype Q8_0 {flag} --calibrate {SHORT}");
        workspace.run(&line).succeeds();
        let again = "quantize Q4_0 out.gguf again.gguf --allow-requantize --imatrix imatrix.gguf";
        let run = workspace.run(again).succeeds();
        assert_eq!(run.stderr.contains("gathered on this file"), is_warned);
    }
}

#[test]
fn rescaling_excuses_no_damage() {
    let workspace = with_loud_channels();
    let line = format!("--model model out.gguf --outtype Q4_0 --calibrate {SHORT}");
    workspace.run(&line).succeeds();
    let norm = &workspace.tensors("out.gguf")[LOUD_NORM];
    // A channel that is halved without its weights, and weights that are doubled without theirs.
    for (channel, factor) in [(7, 0.5), (3, 2.0)] {
        let mut file = workspace.read("out.gguf");
        let value = norm.floats()[channel] * factor;
        file[norm.offset + 4 * channel..][..4].copy_from_slice(&value.to_le_bytes());
        workspace.write("bad.gguf", file);
        workspace
            .run("verify bad.gguf --model model")
            .fails(&["further from the source", "blk.0.attn_"]);
    }
}

#[test]
fn codebook_types_need_no_other_matrix() {
    let workspace = workspace(TinyModel::llama_sized(256, 1));
    workspace
        .run("--model model --outtype IQ2_XS")
        .fails(&["--calibrate"]);
    // The search is slow in a debug build, so it gets one matrix.
    let types = "--outtype IQ2_XS --tensor-type ffn_(gate|up|down)|attn_[qv]|output.weight=f16";
    let line = format!("--model model out.gguf {types} --calibrate --chunks 1");
    workspace.run(&line).succeeds();
    assert_eq!(
        workspace.tensors("out.gguf")["blk.0.attn_k.weight"].ty,
        "IQ2_XS"
    );
}

#[test]
fn an_expert_that_sees_no_token_is_rounded_plainly() {
    let mut model = TinyModel::sarvam();
    model.values("model.layers.1.mlp.gate.expert_bias")[2] = -100.0;
    let workspace = workspace(model);
    let line = format!("--model model out.gguf --outtype Q4_0 --calibrate {SHORT}");
    workspace
        .run(&line)
        .succeeds()
        .says(&["blk.1.ffn_down_exps.weight[2]", "too few"]);
    workspace.run("verify out.gguf --model model").succeeds();
}

#[test]
fn bad_requests_are_refused_and_write_nothing() {
    let workspace = workspace(TinyModel::llama());
    workspace.write("empty.txt", " \n");
    workspace.write("short.txt", "the tower");
    let run = |flags: &str| workspace.run(&format!("--model model {flags}"));
    run("--outtype Q4_0 --calibrate empty.txt").fails(&["empty.txt", "no text"]);
    run("--outtype Q4_0 --calibrate short.txt").fails(&["short.txt", "one chunk takes 64"]);
    run("--outtype Q4_0 --calibrate absent.txt").fails(&["absent.txt"]);
    run("--calibrate").fails(&["nothing to calibrate"]);
    run("--outtype Q1_0 --pure --tensor-type .=mxfp4 --calibrate").fails(&["nothing to calibrate"]);
    run("text.txt --outtype Q4_0 --calibrate text.txt").fails(&["would replace the input"]);
    run("--target-size 10K").fails(&["cannot be made that small", "the least is"]);
    run("--outtype Q4_0 --calibrate out.gguf")
        .exits(2)
        .says(&["where the calibration text goes"]);
    for flags in [
        "--outtype Q4_0 --chunks 2",
        "--outtype Q4_0 --calibrate --chunks 4097",
        "--outtype Q4_0 --calibrate --remote",
        "--outtype Q4_0 --calibrate --imatrix text.txt",
        "--outtype Q4_0 --target-bpw 5",
        "--target-bpw 5 --target-size 1M",
        "--target-bpw nan",
    ] {
        run(flags).exits(2);
    }
    let other =
        "--outtype Q4_0 --calibrate --no-verify --override-kv general.architecture=str:rwkv7";
    run(other).fails(&["does not cover", "--imatrix"]);
    assert_eq!(workspace.files(), ["empty.txt", "short.txt", "text.txt"]);
}

#[test]
fn damaged_weights_are_named() {
    let mut model = TinyModel::llama();
    model.values("model.layers.1.mlp.up_proj.weight")[70] = f32::NAN;
    let workspace = workspace(model);
    for flags in ["--outtype Q4_0 --calibrate", "--target-bpw 6"] {
        workspace
            .run(&format!("--model model {flags} {SHORT}"))
            .fails(&["blk.1.ffn_up.weight", "NaN"]);
    }
    assert_eq!(workspace.files(), ["text.txt"]);
}

#[test]
fn a_damaged_norm_is_not_blamed_on_a_matrix() {
    let mut model = TinyModel::llama();
    model.values("model.layers.1.input_layernorm.weight")[3] = f32::NAN;
    let line = format!("--model model --outtype Q4_0 --calibrate {SHORT}");
    workspace(model)
        .run(&line)
        .fails(&["NaN or infinity in the inputs of blk.1.attn_q"]);
}

#[test]
fn a_target_keeps_warnings_and_other_peoples_files_and_says_what_is_unused() {
    let workspace = workspace(TinyModel::llama());
    let line = format!("--model model out.gguf --target-size 4G --tensor-type atn=q8_0 {SHORT}");
    workspace.write("out.types.txt", "my notes");
    workspace
        .run(&line)
        .fails(&["out.types.txt", "something else"]);
    workspace.write("out.types.txt", "^output\\.weight$=q8_0\n");
    workspace
        .run(&line)
        .succeeds()
        .says(&["`atn` matches no tensor", "stay unused"])
        .prints(&["F16,"]);
}

#[test]
fn a_quantized_input_fills_its_target_too() {
    let workspace = workspace(TinyModel::llama());
    workspace
        .run("--model model q8.gguf --outtype Q8_0")
        .succeeds();
    let line = format!("quantize q8.gguf out.gguf --target-bpw 7.9 --json {SHORT}");
    workspace
        .run(&line)
        .fails(&["cannot be made that small", "--allow-requantize"]);
    let output = workspace
        .run(&format!("{line} --allow-requantize"))
        .succeeds()
        .json()["outputs"][0]
        .clone();
    assert!((7.8..=7.9).contains(&output["bits_per_weight"].as_f64().unwrap()));
}

#[test]
fn a_target_size_is_met_and_its_types_can_be_used_again() {
    for model in [TinyModel::cohere2(), TinyModel::sarvam()] {
        let workspace = workspace(model);
        workspace
            .run("--model model five.gguf --outtype Q5_0")
            .succeeds();
        let size = workspace.read("five.gguf").len() + 3000;
        workspace
            .run(&format!(
                "--model model out.gguf --target-size {size} {SHORT}"
            ))
            .succeeds();
        let found = workspace.read("out.gguf").len();
        assert!(
            (size * 99 / 100..=size).contains(&found),
            "{found} of {size}"
        );

        let again = "--outtype Q8_0 --tensor-type-file out.types.txt --calibrate";
        workspace
            .run(&format!("--model model again.gguf {again} {SHORT}"))
            .succeeds();
        assert!(workspace.tensors("again.gguf") == workspace.tensors("out.gguf"));
    }
}

#[test]
fn bits_go_where_errors_matter_and_stated_types_hold() {
    let mut model = TinyModel::llama();
    // Nothing that this layer's feed-forward part computes reaches the output.
    model
        .values("model.layers.0.mlp.down_proj.weight")
        .fill(0.0);
    let workspace = workspace(model);
    workspace
        .run("--model model m-F16.gguf --outtype f16")
        .succeeds();
    let line =
        format!("quantize --target-bpw 7 m-F16.gguf --tensor-type attn_k=q4_1 --json {SHORT}");
    let output = workspace.run(&line).succeeds().json()["outputs"][0].clone();
    assert!((6.9..=7.0).contains(&output["bits_per_weight"].as_f64().unwrap()));
    let tensors = workspace.tensors("m-7.00bpw-Q6_K_MIX.gguf");
    assert_eq!(tensors["blk.0.ffn_up.weight"].ty, "Q5_0");
    assert_eq!(tensors["blk.1.attn_k.weight"].ty, "Q4_1");
    assert_eq!(tensors["output.weight"].ty, "Q8_0");
}

#[test]
fn warns_of_codebook_types_in_a_layer_that_is_not_run() {
    let workspace = workspace(TinyModel::llama_sized(256, 2));
    let types = "--outtype f16 --tensor-type attn_k=IQ3_S --tensor-type attn_v=Q4_0";
    let draft = "--override-kv llama.nextn_predict_layers=int:1 --no-verify";
    let line = format!("--model model out.gguf {types} {draft} --calibrate text.txt --chunks 1");
    let warning = ["does not reach blk.1.attn_k.weight, and", "--tensor-type"];
    workspace.run(&line).succeeds().says(&warning);
}
