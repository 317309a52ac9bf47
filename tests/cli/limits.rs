//! Input past each limit in `docs/limits.md` is refused, by that limit.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::support::{RawGguf, TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf";

#[test]
fn a_gguf_header() {
    let empty = RawGguf::default;
    let with_count = |at: usize, count: u64| {
        let mut header = empty().header(8);
        header[at..at + 8].copy_from_slice(&count.to_le_bytes());
        header
    };
    let array = |type_id: u32, count: u64| {
        let value = [&type_id.to_le_bytes()[..], &count.to_le_bytes()].concat();
        empty().key("a", 9, &value).header(1)
    };
    for (header, cause) in [
        (with_count(8, 262_145), "tensors, and the limit is 262144"),
        (with_count(16, 65_537), "keys, and the limit is 65536"),
        (
            empty().key("a", 8, &(256u64 << 20).to_le_bytes()).header(1),
            "limit of 256 MiB",
        ),
        (array(0, 256 << 20), "limit of 256 MiB"),
        (array(8, 32 << 20), "limit of 256 MiB"),
        (array(9, 1), "an array holds arrays"),
        (
            empty().u32(&"k".repeat(65_536), 1).header(1),
            "limit of 65535",
        ),
        (
            empty().u32("general.alignment", 1 << 25).header(1),
            "at most 16777216",
        ),
        (
            empty().tensor("t", &[1; 5], 0, 0).header(32),
            "5 axes, more than 4",
        ),
        (
            empty().tensor("t", &[(1 << 24) + 1], 0, 0).header(32),
            "limit of 16777216",
        ),
    ] {
        let workspace = Workspace::new();
        workspace.write_sparse("in.gguf", &header, 300 << 20);
        workspace.run("inspect in.gguf").fails(&["in.gguf", cause]);
    }
}

#[test]
fn a_models_files() {
    let nested = format!("{{\"a\": {}{}}}", "[".repeat(64), "]".repeat(64));
    let long_header = 100_000_001u64.to_le_bytes();
    for (name, start, zeros, cause) in [
        ("config.json", &b"{"[..], 256 << 20, "limit of 256 MiB"),
        ("tokenizer.json", b"{", 256 << 20, "limit of 256 MiB"),
        ("config.json", nested.as_bytes(), 0, "limit of 64 levels"),
        (
            "model.safetensors",
            &long_header,
            1 << 27,
            "limit of 100000000 bytes",
        ),
    ] {
        let workspace = Workspace::with(&TinyModel::llama());
        workspace.write_sparse(&format!("model/{name}"), start, zeros);
        workspace.run(CONVERT).fails(&[name, cause]);
    }
    // These are parsed by other libraries, which have limits of their own.
    let deep = "[".repeat(100_000);
    let header = format!("{{\"a\": {{\"b\": {deep}");
    for (name, bytes) in [
        (
            "tokenizer.json",
            format!("{{\"normalizer\": {deep}").into_bytes(),
        ),
        (
            "model.safetensors",
            [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
        ),
    ] {
        let workspace = Workspace::with(&TinyModel::llama());
        workspace.write(&format!("model/{name}"), bytes);
        workspace.run(CONVERT).fails(&[name]);
    }
}

#[test]
fn a_pickle() {
    let dictionary = |items: &[u8]| [b"}(", items, b"u."].concat();
    let long_name = [b"X", &1025u32.to_le_bytes()[..], &[b'a'; 1025], b"N"].concat();
    for (pickle, cause) in [
        (vec![0; (32 << 20) + 1], "limit of 33554432 bytes"),
        (vec![b'('; (4 << 20) + 1], "limit of 4194304 opcodes"),
        (
            dictionary(&b"NN".repeat(131_073)),
            "limit of 131072 tensors",
        ),
        (dictionary(&long_name), "not a name"),
    ] {
        let workspace = Workspace::with(&TinyModel::llama());
        fs::remove_file(workspace.path("model/model.safetensors")).unwrap();
        let file = File::create(workspace.path("model/pytorch_model.bin")).unwrap();
        let mut archive = ZipWriter::new(file);
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file("saved/data.pkl", stored).unwrap();
        archive.write_all(&pickle).unwrap();
        archive.finish().unwrap();
        workspace.run(CONVERT).fails(&["pytorch_model.bin", cause]);
    }
}

#[test]
fn a_models_counts() {
    type Change = fn(&mut TinyModel);
    let changes: [(Change, _); 4] = [
        (
            |model| model.config["num_hidden_layers"] = json!(4097),
            "limit of 4096",
        ),
        (
            |model| model.config["num_experts"] = json!(4097),
            "limit of 4096",
        ),
        (
            |model| model.tokenizer["model"]["vocab"]["a"] = json!(1 << 22),
            "the limit is 4194304",
        ),
        (
            |model| model.config["vocab_size"] = json!((1 << 22) + 1),
            "the limit is 4194304",
        ),
    ];
    for (index, (change, cause)) in changes.into_iter().enumerate() {
        let mut model = TinyModel::sarvam();
        change(&mut model);
        let options = if index == 3 { "--vocab-only" } else { "" };
        Workspace::with(&model)
            .run(&format!("{CONVERT} {options}"))
            .fails(&[cause]);
    }
}

#[test]
fn an_importance_matrix() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.run(&format!("{CONVERT} --no-verify")).succeeds();
    let experts = RawGguf::default()
        .tensor("w.in_sum2", &[1, 65_537], 0, 0)
        .tensor("w.counts", &[1, 65_537], 0, 1 << 19);
    for (start, cause) in [
        (
            262_145u32.to_le_bytes().to_vec(),
            "more than 262144 entries",
        ),
        ([1u32, 4097].map(u32::to_le_bytes).concat(), "limit of 4096"),
        (experts.header(32), "limit of 65536"),
    ] {
        workspace.write_sparse("m.dat", &start, 1 << 20);
        workspace
            .run("quantize Q4_0 --imatrix m.dat")
            .fails(&["m.dat", cause]);
    }
}

#[test]
fn an_architecture_file() {
    let doubling = |twice: &str| {
        let step = |n: u32| {
            format!(
                "values.v{} = '{}'\n",
                n + 1,
                twice.replace('v', &format!("v{n}"))
            )
        };
        format!(
            "values.v0 = '\"text\"'\n{}",
            String::from_iter((0..60).map(step))
        )
    };
    let value = |expression: &str| format!("values.a = '{expression}'");
    let tensor = |ops: &str| format!("tensors.x = {{ values = [1], ops = '{ops}' }}");
    let square = "[[1] * 20000] * 20000";
    for (rules, cause) in [
        ("#".repeat(1 << 20), "limit of 1 MiB"),
        (format!("values.a = {}", "[".repeat(100_000)), "recurs"),
        ("extends = 'b'".into(), "past 8 files"),
        (
            value(&format!("1{}", "+1".repeat(2048))),
            "limit of 4096 bytes",
        ),
        (value(&format!("1{}|nothing", "+1".repeat(2040))), "nothing"),
        (value("\"x\" * 99999999"), "fuel"),
        (value("range(99999) | map(\"string\") | list"), "fuel"),
        (value(square), "limit of 4 MiB"),
        (
            value(&format!("full_attention_period({square})")),
            "limit of 4 MiB",
        ),
        (doubling("v ~ v"), "limit of 4 MiB"),
        (doubling("[v, v]"), "limit of 4 MiB"),
        (
            "keys.a = { value = '\"x\" * 3000000', type = 'string', per_layer = true }".into(),
            "limit of 4 MiB",
        ),
        (value("rope_factors(rope, 65537)"), "limit of 65536"),
        (tensor(&format!("reshape({square})")), "limit of 4 MiB"),
        (tensor("pad(0, 2 ** 40 + 1 + 1)"), "too large"),
        (tensor("reshape(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "too large"),
        (tensor("pad(0, 2 ** 20 + 1) | sub_mean"), "at most 1048576"),
        (
            format!("tensors.{} = {{ values = [1] }}", "x".repeat(64)),
            "longer than 63 bytes",
        ),
    ] as [(String, _); _]
    {
        let workspace = Workspace::with(&TinyModel::llama());
        let parent = if rules.starts_with("extends") {
            ""
        } else {
            "extends = 'llama'"
        };
        let head = "schema = 1\nclasses = ['LlamaForCausalLM']\nmodel_types = ['llama']";
        workspace.write("rules/a.toml", format!("{head}\n{parent}\n{rules}"));
        workspace.write("rules/b.toml", "schema = 1\nextends = 'a'");
        workspace
            .run(&format!("{CONVERT} --arch-dir rules"))
            .fails(&[cause]);
    }
}

/// The template is still embedded: only its check is given up.
#[cfg(target_os = "linux")]
#[test]
fn a_chat_template() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.run(&format!("{CONVERT} --no-verify")).succeeds();
    let grown = |times: u32, step: &str| {
        format!(
            "{{% set n = namespace(v='x' * 99999) %}}{{% for _ in range({times}) %}}\
             {{% set n.v = {step} %}}{{% endfor %}}{{{{ n.v }}}}"
        )
    };
    let ended = "past the limit of 10 s, of 256 MiB or of the stack";
    for (template, cause) in [
        ("x".repeat((1 << 20) + 1), "limit of 1 MiB"),
        ("{{ 'x' * 1048577 }}".into(), "takes 1048577 bytes"),
        ("{{ 'x' * 99999999 }}".into(), "fuel"),
        ("{{ range(10 ** 12) | list }}".into(), "range"),
        (
            "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(),
            "recursion",
        ),
        (grown(60, "n.v ~ n.v"), "fuel"),
        // Fuel sees none of these.
        (
            "{{ ('{0}' * 9999).format('x' * 99999) | length }}".into(),
            ended,
        ),
        (format!("{{{{ a{} }}}}", ".a".repeat(400_000)), ended),
        (grown(1, "n"), ended),
        (grown(60, "[n.v, n.v]"), ended),
        // This one takes only time.
        (
            "{{ ('a' * 2999999).strip('b' * 2999999 ~ 'a') }}".into(),
            ended,
        ),
    ] as [(String, _); _]
    {
        workspace.write("t.jinja", &template);
        let run = workspace.run("edit out.gguf --chat-template t.jinja --dry-run");
        run.succeeds().says(&["not checked", cause]);
    }
}
