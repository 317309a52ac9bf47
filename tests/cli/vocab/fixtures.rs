//! Tokenizers of each kind, small enough to work out by hand.

use serde_json::{Value, json};

use crate::support::TinyModel;

pub const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub const UFAKZEKA: &str =
    r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The ids of the healthy model's markers, and the first id after them.
pub const END_OF_TEXT: u64 = 269;
pub const IM_START: u64 = 270;
pub const IM_END: u64 = 271;
pub const NEXT_ID: u64 = 272;

/// Best first. `h e` outranks `▁ t`, so that "the" becomes `▁t he` unless all three apply.
const MARKED_MERGES: [(&str, &str); 5] =
    [("h", "e"), ("▁", "t"), ("t", "h"), ("e", "n"), ("▁", "▁")];

/// Byte-level BPE that splits by `regexes`, with a token for the Turkish suffix "'da".
pub fn split_by(regexes: &[&str]) -> TinyModel {
    let mut model = TinyModel::llama();
    let bpe = &mut model.tokenizer["model"];
    bpe["vocab"]["'da"] = bpe["vocab"].as_object_mut().unwrap().remove("da").unwrap();
    bpe["merges"][12] = json!(["'d", "a"]);
    let splits = regexes.iter().map(|regex| {
        json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false})
    });
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    let steps = Vec::from_iter(splits.chain([bytes]));
    model.tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    model
}

/// Appends added tokens, without rows for them.
pub fn add_tokens(model: &mut TinyModel, texts: &[&str], special: bool) {
    let tokens = model.tokenizer["added_tokens"].as_array_mut().unwrap();
    for text in texts {
        let id = tokens.last().unwrap()["id"].as_u64().unwrap() + 1;
        tokens.push(json!({"id": id, "content": text, "special": special, "normalized": false}));
    }
}

/// Appends an ordinary token to a byte-level vocabulary, before its added tokens.
pub fn add_word(model: &mut TinyModel, text: &str, merge: Option<[&str; 2]>) {
    let bpe = &mut model.tokenizer["model"];
    let id = bpe["vocab"].as_object().unwrap().len() as u64;
    bpe["vocab"][text] = json!(id);
    let merges = bpe["merges"].as_array_mut().unwrap();
    merges.extend(merge.map(|pair| json!(pair)));
    let added = model.tokenizer["added_tokens"].as_array_mut().unwrap();
    for (token, id) in added.iter_mut().zip(id + 1..) {
        token["id"] = json!(id);
    }
    let rows = id + 1 + added.len() as u64;
    model.config["eos_token_id"] = Value::Null;
    set_rows(model, rows);
}

pub fn with_tokens(texts: &[&str], special: bool) -> TinyModel {
    let mut model = TinyModel::llama();
    add_tokens(&mut model, texts, special);
    set_rows(&mut model, NEXT_ID + texts.len() as u64);
    model
}

pub fn set_rows(model: &mut TinyModel, rows: u64) {
    model.config["vocab_size"] = json!(rows);
    for name in ["model.embed_tokens.weight", "lm_head.weight"] {
        model.add(name, &[rows as usize, 64]);
    }
}

pub fn put_before_text(model: &mut TinyModel, token: &str, id: u64) {
    model.tokenizer["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": token}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {token: {"ids": [id]}},
    });
}

/// The tokens of a SentencePiece vocabulary. Their ids run against the order of the merges.
pub fn marked_tokens() -> Vec<String> {
    let markers = ["<unk>", "<s>", "</s>"].map(String::from);
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let merged = MARKED_MERGES.iter().rev().map(|(a, b)| format!("{a}{b}"));
    let letters = "▁thené\n.".chars().map(String::from);
    markers
        .into_iter()
        .chain(bytes)
        .chain(merged)
        .chain(letters)
        .collect()
}

/// BPE over `▁` and byte tokens: Llama 2's pipeline with a leading space, Sarvam's without.
pub fn marked_bpe(leading_space: bool) -> TinyModel {
    let tokens = marked_tokens();
    let markers = (0..3).map(|id| json!({"id": id, "content": tokens[id], "special": true}));
    let prepend = leading_space.then(|| json!({"type": "Prepend", "prepend": "▁"}));
    let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let steps = Vec::from_iter(prepend.into_iter().chain([replace]));
    let mut model = bare_model(tokens.len());
    model.tokenizer = json!({
        "added_tokens": Vec::from_iter(markers),
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {
            "type": "BPE", "vocab": numbered(&tokens), "merges": MARKED_MERGES,
            "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
        },
    });
    model
}

/// A model that says nothing of its tokens but their number.
pub fn bare_model(rows: usize) -> TinyModel {
    let mut model = TinyModel::llama();
    model.tokenizer_config = json!({});
    model.config["bos_token_id"] = Value::Null;
    model.config["eos_token_id"] = Value::Null;
    set_rows(&mut model, rows as u64);
    model
}

pub fn numbered(tokens: &[impl ToString]) -> Value {
    let tokens = tokens.iter().map(ToString::to_string);
    Value::Object(tokens.zip((0..).map(|id| json!(id))).collect())
}

/// The same vocabulary as `marked_bpe`, as SentencePiece saves it.
pub fn sentencepiece_model() -> Vec<u8> {
    // Every field here is shorter than 128 bytes.
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let mut file = Vec::new();
    for (id, text) in marked_tokens().iter().enumerate() {
        let rank = MARKED_MERGES
            .iter()
            .position(|(a, b)| format!("{a}{b}") == *text);
        let score = -(rank.unwrap_or(99) as f32);
        let role = match id {
            0 => 2,
            1 | 2 => 3,
            3..259 => 6,
            _ => 1,
        };
        let piece = [
            &field(1, text.as_bytes())[..],
            &[0x15],
            &score.to_le_bytes(),
            &[0x18, role],
        ];
        file.extend(field(1, &piece.concat()));
    }
    let bpe_with_byte_fallback = [0x18, 2, 0x98, 0x02, 1];
    let keep_extra_whitespace = [0x20, 0];
    [
        file,
        field(2, &bpe_with_byte_fallback),
        field(3, &keep_extra_whitespace),
    ]
    .concat()
}
