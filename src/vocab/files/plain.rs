//! Bare vocabularies: `vocab.json` with `merges.txt`, and `vocab.txt`.
//!
//! These hold no pipeline, so it is that of the tokenizer class which reads them.

use serde_json::{Value, json};
use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use super::{BpeOptions, Definition, Frame, Model, Settings, damaged};
use crate::error::Result;
use crate::source::Repository;

pub const BPE_FILES: [&str; 2] = ["vocab.json", "merges.txt"];
pub const WORD_PIECE_FILE: &str = "vocab.txt";

const QWEN2_PATTERN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub fn read_bpe(repository: &dyn Repository, settings: &Settings) -> Result<Definition> {
    let [vocab_name, merges_name] = BPE_FILES;
    let file = repository.describe(vocab_name);
    let vocab = repository.text(vocab_name)?.unwrap_or_default();
    let mut vocab: Vocab = serde_json::from_str(&vocab)
        .map_err(|error| damaged(&file, format!("not a map from tokens to ids: {error}")))?;

    let mut merges = Vec::new();
    let lines = repository.text(merges_name)?.unwrap_or_default();
    for (number, line) in (1..).zip(lines.lines()) {
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            _ if line.starts_with("#version") => {}
            [left, right] => merges.push((left.to_owned(), right.to_owned())),
            _ => {
                let cause = format!("line {number} is not two tokens with a space between");
                return Err(damaged(&repository.describe(merges_name), cause));
            }
        }
    }

    let class = class_name(repository, settings)?;
    let is_qwen = class.starts_with("qwen");
    let mut normalizer = Vec::new();
    let mut pre_tokenizer = Vec::new();
    if is_qwen {
        normalizer.push(json!({"type": "NFC"}));
        pre_tokenizer.push(json!({
            "type": "Split",
            "pattern": {"Regex": QWEN2_PATTERN},
            "behavior": "Isolated",
            "invert": false,
        }));
    }
    pre_tokenizer.push(json!({
        "type": "ByteLevel",
        "add_prefix_space": settings.flag("add_prefix_space") == Some(true),
        "trim_offsets": false,
        "use_regex": !is_qwen,
    }));
    let (specials, frame) = if class.starts_with("roberta") || class.starts_with("bart") {
        let frame = frame(&vocab, settings, "<s>", "</s>");
        (&["<s>", "</s>", "<unk>", "<pad>", "<mask>"][..], frame)
    } else {
        (&["<|endoftext|>"][..], Frame::default())
    };
    Ok(Definition {
        file,
        added_tokens: place_added_tokens(&mut vocab, settings, specials),
        model: Model::Bpe {
            vocab,
            merges,
            options: BpeOptions::default(),
        },
        normalizer,
        pre_tokenizer,
        frame,
        scores: None,
    })
}

pub fn read_word_piece(repository: &dyn Repository, settings: &Settings) -> Result<Definition> {
    let lines = repository.text(WORD_PIECE_FILE)?.unwrap_or_default();
    let mut vocab: Vocab = lines.lines().map(str::to_owned).zip(0..).collect();
    let specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
    Ok(Definition {
        file: repository.describe(WORD_PIECE_FILE),
        normalizer: vec![json!({
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings.flag("tokenize_chinese_chars").unwrap_or(true),
            "strip_accents": settings.flag("strip_accents"),
            "lowercase": settings.flag("do_lower_case").unwrap_or(true),
        })],
        pre_tokenizer: vec![json!({"type": "BertPreTokenizer"})],
        added_tokens: place_added_tokens(&mut vocab, settings, &specials),
        frame: frame(&vocab, settings, "[CLS]", "[SEP]"),
        model: Model::WordPiece {
            vocab,
            unknown: settings.token("unk_token").unwrap_or("[UNK]").to_owned(),
            max_word_chars: 100,
        },
        scores: None,
    })
}

/// In lower case: the tokenizer class, or else the model type from which transformers picks it.
fn class_name(repository: &dyn Repository, settings: &Settings) -> Result<String> {
    let config = repository.json_object("config.json")?.unwrap_or_default();
    let names = [settings.get("tokenizer_class"), config.get("model_type")];
    let name = names.into_iter().flatten().find_map(Value::as_str);
    Ok(name.unwrap_or_default().to_lowercase())
}

/// Gives the added tokens their stated ids. Returns them, with the class's own special tokens.
fn place_added_tokens(
    vocab: &mut Vocab,
    settings: &Settings,
    specials: &[&str],
) -> Vec<AddedToken> {
    let mut tokens = Vec::new();
    for (id, token) in settings.numbered_tokens() {
        vocab.entry(token.content.clone()).or_insert(id);
        tokens.push(token);
    }
    let specials = specials.iter().filter(|text| vocab.contains_key(**text));
    tokens.extend(specials.map(|text| AddedToken::from(*text, true)));
    tokens
}

fn frame(vocab: &Vocab, settings: &Settings, usual_first: &str, usual_last: &str) -> Frame {
    let ids = |key, usual| Vec::from_iter(vocab.get(settings.token(key).unwrap_or(usual)).copied());
    Frame {
        before: ids("cls_token", usual_first),
        after: ids("sep_token", usual_last),
    }
}
