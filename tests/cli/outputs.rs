//! What happens to the files that are already where an output goes, and to other runs' files.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::adapters::TinyAdapter;
use crate::support::{TinyModel, Workspace};

/// Changes one matrix by less than 4-bit rounding does, as a merged LoRA may.
fn fine_tune() -> TinyModel {
    let mut model = TinyModel::llama();
    let values = model.values("model.layers.1.self_attn.q_proj.weight");
    for value in values.iter_mut().step_by(16) {
        *value += 1.0 / 1024.0;
    }
    model
}

fn retrained() -> TinyModel {
    let mut model = TinyModel::llama();
    model
        .tensors
        .values_mut()
        .for_each(|it| it.values.reverse());
    model
}

fn run_all(workspace: &Workspace, lines: &[&str]) {
    for line in lines {
        workspace.run(line).succeeds();
    }
}

#[track_caller]
fn assert_protected(workspace: &Workspace, line: &str, file: &str, cause: &str) {
    let (bytes, names) = (workspace.read(file), workspace.files());
    workspace.run(line).fails(&[file, cause, "--force"]);
    assert!(workspace.read(file) == bytes, "{line}");
    assert_eq!(workspace.files(), names);

    workspace.run(&format!("{line} --force")).succeeds();
    assert!(workspace.read(file) != bytes, "{line}");
    workspace.write(file, bytes);
}

#[test]
fn a_second_match_of_a_pattern_is_kept_if_its_name_says_another_type() {
    let workspace = Workspace::with(&TinyModel::llama());
    run_all(
        &workspace,
        &["--model model a.gguf --outtype BF16,Q4_K_M,Q8_0"],
    );
    for (command, file) in [
        ("edit --set general.name=New a-Q4_K_M.gguf", "a-Q8_0.gguf"),
        ("quantize Q8_0 a-BF16.gguf", "a-Q4_K_M.gguf"),
    ] {
        assert_protected(
            &workspace,
            &format!("{command} {file}"),
            file,
            "its name says",
        );
    }
    for file in [
        "b.fp16.gguf",
        "b_q4_k_m.gguf",
        "b-UD-Q4_K_XL.gguf",
        "b-4.50bpw.gguf",
    ] {
        workspace.write(file, workspace.read("a-Q4_K_M.gguf"));
        let line = format!("quantize a-BF16.gguf {file} Q8_0");
        assert_protected(&workspace, &line, file, "its name says");
    }
}

#[test]
fn a_second_match_of_a_pattern_is_kept_if_it_holds_another_model() {
    // Folders with the same name give models with the same `general.name`.
    for (folder, other) in [
        ("other", TinyModel::cohere2()),
        ("other", fine_tune()),
        ("tuned/model", fine_tune()),
        ("tuned/model", retrained()),
    ] {
        let workspace = Workspace::with(&TinyModel::llama());
        workspace.save(folder, &other);
        run_all(
            &workspace,
            &[
                &format!("--model {folder} m2.gguf"),
                "--model model m1.gguf",
            ],
        );
        for command in ["quantize Q8_0", "quantize COPY", "edit --set a:u8=1"] {
            let line = format!("{command} m1.gguf m2.gguf");
            assert_protected(&workspace, &line, "m2.gguf", "holds another model");
        }
    }
}

#[test]
fn a_quantized_fine_tune_and_a_split_model_are_other_models_too() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.save("other", &fine_tune());
    let split = "parts.gguf --split-max-tensors 12";
    run_all(
        &workspace,
        &[
            "--model other m2-Q4_0.gguf --outtype Q4_0",
            &format!("--model other {split}"),
            "--model model m1-BF16.gguf",
        ],
    );
    for (line, file) in [
        ("quantize Q4_0 m1-BF16.gguf m2-Q4_0.gguf", "m2-Q4_0.gguf"),
        (
            &format!("quantize COPY m1-BF16.gguf {split}"),
            "parts-00001-of-00002.gguf",
        ),
    ] {
        assert_protected(
            &workspace,
            line,
            file,
            "holds another model, named \"other\"",
        );
    }
}

#[test]
fn a_conversion_replaces_the_file_that_it_is_told_to_write() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.save("other", &fine_tune());
    workspace.run("--model model out.gguf").succeeds();
    workspace.run("--model other out.gguf").succeeds();
    workspace.run("verify out.gguf --model other").succeeds();
}

#[test]
fn a_second_match_of_a_flags_pattern_is_kept() {
    let workspace = TinyAdapter::new().workspace();
    workspace.save("tuned", &fine_tune());
    run_all(
        &workspace,
        &[
            "--model model --lora tune --lora-only lora2.gguf --model-name model",
            "--model model --lora tune --lora-only lora1.gguf",
            "--model tuned like2.gguf",
            "--model model like1.gguf",
            "imatrix model --chunks 1 -o imatrix1.gguf",
        ],
    );
    workspace.write("imatrix2.gguf", workspace.read("imatrix1.gguf"));
    for (flag, cause) in [
        ("lora", "adapter, not model"),
        ("imatrix", "imatrix, not model"),
        ("like", "holds another model"),
    ] {
        let line = format!("--model model --outtype f32 --{flag} {flag}1.gguf {flag}2.gguf");
        assert_protected(&workspace, &line, &format!("{flag}2.gguf"), cause);
    }
    run_all(
        &workspace,
        &["--model model --outtype Q4_0 --imatrix imatrix1.gguf like2.gguf"],
    );
}

#[test]
fn a_second_adapter_is_not_taken_for_the_outputs_folder() {
    let workspace = TinyAdapter::new().workspace();
    TinyAdapter::new().save(&workspace, "other");
    (workspace.run("--model model --lora tune other")).fails(&["other", "--lora before each"]);
    run_all(
        &workspace,
        &[
            "--model model --lora tune other/out.gguf",
            "--model model --lora tune --lora other ./other",
            "--model model other",
        ],
    );
}

#[test]
fn other_kinds_of_gguf_file_are_kept() {
    let workspace = Workspace::with(&TinyModel::llama());
    run_all(
        &workspace,
        &[
            "--model model a.gguf",
            "--model model --vocab-only v.gguf",
            "edit a.gguf b.gguf --set general.type=mmproj",
        ],
    );
    workspace.write("c.gguf", b"GGUF\0\0\0\x03 from a big-endian machine");
    for (line, file, cause) in [
        ("quantize Q8_0 a.gguf b.gguf", "b.gguf", "mmproj"),
        ("quantize Q8_0 a.gguf c.gguf", "c.gguf", "cannot read"),
        ("quantize COPY v.gguf a.gguf", "a.gguf", "with its weights"),
    ] {
        assert_protected(&workspace, line, file, cause);
    }
}

#[test]
fn a_command_replaces_its_own_output_even_after_more_training() {
    let workspace = Workspace::with(&TinyModel::llama());
    let lines = [
        "--model model full.gguf",
        "quantize Q4_0 full.gguf misnamed-Q8_0.gguf",
        "quantize Q8_0 full.gguf parts.gguf --split-max-tensors 12",
        "quantize Q8_0 full.gguf parts.gguf --split-max-tensors 12 --only-split 2",
        "edit full.gguf edited.gguf --set general.name=New",
    ];
    run_all(&workspace, &lines);
    run_all(&workspace, &lines[1..]);
    run_all(
        &workspace,
        &[
            "quantize Q4_0 full.gguf trial.gguf",
            "quantize Q5_0 full.gguf trial.gguf",
            "edit full.gguf trial-edit.gguf --set general.name=One",
            "edit full.gguf trial-edit.gguf --set general.name=Two",
        ],
    );

    let earlier = workspace.read("edited.gguf");
    for name in workspace.files() {
        let file = File::options().write(true).open(workspace.path(&name));
        let yesterday = SystemTime::now() - Duration::from_secs(86_400);
        file.unwrap().set_modified(yesterday).unwrap();
    }
    workspace.save("model", &retrained());
    run_all(&workspace, &lines);
    assert!(workspace.read("edited.gguf") != earlier);
}

#[test]
fn files_of_an_earlier_split_are_noted_as_stale() {
    let workspace = Workspace::with(&TinyModel::llama());
    let run = |line: &str| workspace.run(line).succeeds();
    run("--model model out.gguf");
    let parts = "--model model out.gguf --split-max-tensors";
    run(&format!("{parts} 12")).says(&["stale", "deleted: out.gguf\n"]);
    run(&format!("{parts} 8")).says(&["stale", "out-00002-of-00002.gguf, out.gguf\n"]);
    run("--model model out.gguf").says(&["stale", "out-00001-of-00002.gguf"]);

    let splitting = "quantize COPY in.gguf in.gguf --split-max-tensors 12";
    run("--model model in.gguf");
    assert!(!run(splitting).stderr.contains("stale"));
    run("edit in-00001-of-00002.gguf out.gguf --set a:u8=1").says(&["stale", "00003"]);
}

/// The library stands in for a share whose driver has no `fsync`, and then for a failing disk.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_file_system_without_fsync_still_gets_the_file() {
    use crate::support::Run;

    let workspace = Workspace::with(&TinyModel::llama());
    let convert_with = |errno: &str| {
        let body = format!("(int fd) {{ errno = {errno}; return -1; }}");
        let source = format!("#include <errno.h>\nint fsync{body}\nint fdatasync{body}\n");
        workspace.write("share.c", source);
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o", "share.so", "share.c"]);
        Run::of(compiler.current_dir(workspace.path(""))).succeeds();
        let mut command = workspace.command();
        command.env("LD_PRELOAD", workspace.path("share.so"));
        Run::of(command.args(["--model", "model", "out.gguf", "--modelfile"]))
    };
    convert_with("EIO").fails(&["out.gguf: cannot write"]);
    assert_eq!(workspace.files(), ["share.c", "share.so"]);
    convert_with("ENOTSUP").succeeds();
    workspace.run("verify out.gguf --model model").succeeds();
}
