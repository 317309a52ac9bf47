//! Every text file that is read, saved as Windows and editors save it.

use serde_json::json;

use crate::support::{TinyModel, Workspace};

const CONVERT: &str =
    "--model model out.gguf --arch-dir rules --tensor-type-file types.txt --outtype q8_0";

/// Each of these files changes the output.
fn text_files() -> Vec<(String, String)> {
    let mut model = TinyModel::llama();
    model.shards = 2;
    model.config["architectures"] = json!(["OtterForCausalLM"]);
    let files = model
        .files()
        .into_iter()
        .filter(|(name, _)| name.ends_with(".json"));
    let own =
        files.map(|(name, bytes)| (format!("model/{name}"), String::from_utf8(bytes).unwrap()));
    let more = [
        (
            "model/generation_config.json",
            "{\n\"temperature\": 0.5\n}\n",
        ),
        (
            "model/special_tokens_map.json",
            "{\n\"pad_token\": \"<|im_start|>\"\n}\n",
        ),
        (
            "model/chat_template.jinja",
            "{% for m in messages %}\nü{{ m.content }}<|im_end|>\n{% endfor %}\n",
        ),
        (
            "model/README.md",
            "---\nlicense: mit\ntags:\n- größe\n---\n# Card\n",
        ),
        (
            "rules/otter.toml",
            "schema = 1\nextends = 'llama'\nclasses = ['OtterForCausalLM']\nkeys.context_length = '''\n2 *\n32'''\n",
        ),
        ("types.txt", "attn_q=q4_0\nattn_k=q5_0\n"),
    ];
    own.chain(more.map(|(name, text)| (name.into(), text.into())))
        .collect()
}

fn converted(save: fn(&str) -> Vec<u8>) -> Workspace {
    let mut model = TinyModel::llama();
    model.shards = 2;
    let workspace = Workspace::with(&model);
    for (name, text) in text_files() {
        workspace.write(&name, save(&text));
    }
    workspace.run(CONVERT).succeeds();
    workspace
}

#[test]
fn a_byte_order_mark_crlf_or_utf_16_gives_the_clean_result() {
    let clean = converted(|text| text.into());
    let keys = clean.inspect("out.gguf")["metadata"].take();
    assert_eq!(keys["general.tags"], json!(["größe"]));
    assert_eq!(keys["general.sampling.temp"], 0.5);
    assert_eq!(keys["tokenizer.ggml.padding_token_id"], 270);
    assert_eq!(keys["llama.context_length"], 64);
    assert_eq!(clean.tensors("out.gguf")["blk.0.attn_q.weight"].ty, "Q4_0");

    fn utf_16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        marked.encode_utf16().flat_map(order).collect()
    }
    let ways: [fn(&str) -> Vec<u8>; _] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| utf_16(text, u16::to_le_bytes),
        |text| utf_16(text, u16::to_be_bytes),
    ];
    for save in ways {
        assert!(converted(save).read("out.gguf") == clean.read("out.gguf"));
    }
}
