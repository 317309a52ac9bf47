//! Bare vocabularies: `vocab.json` with `merges.txt`, and `vocab.txt`.
//!
//! These hold no pipeline, so it is that of the tokenizer class which reads them.

use serde_json::{Value, json};
use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use super::{
    BpeOptions, Definition, Frame, Model, Settings, class_name, damaged, isolating, patterns,
};
use crate::error::Result;
use crate::source::Repository;

pub const BPE_FILES: [&str; 2] = ["vocab.json", "merges.txt"];
pub const WORD_PIECE_FILE: &str = "vocab.txt";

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
    let normalizer = Vec::from_iter(is_qwen.then(|| json!({"type": "NFC"})));
    let pre_tokenizer = split_into_bytes(
        is_qwen.then_some(patterns::QWEN2),
        settings.flag("add_prefix_space") == Some(true),
    );
    let (specials, frame) = if class.starts_with("roberta") || class.starts_with("bart") {
        let frame = frame(&vocab, settings, "<s>", "</s>");
        (&["<s>", "</s>", "<unk>", "<pad>", "<mask>"][..], frame)
    } else {
        (&["<|endoftext|>"][..], Frame::default())
    };
    let added_tokens = place_added_tokens(&mut vocab, settings, specials);
    let model = Model::Bpe {
        vocab,
        merges,
        options: BpeOptions::default(),
    };
    Ok(Definition {
        added_tokens,
        normalizer,
        pre_tokenizer,
        frame,
        ..Definition::new(file, model)
    })
}

/// The pre-tokenizer of byte-level BPE. Without a `pattern`, it splits as GPT-2 does.
pub fn split_into_bytes(pattern: Option<&str>, adds_space: bool) -> Vec<Value> {
    let to_bytes = json!({
        "type": "ByteLevel",
        "add_prefix_space": adds_space,
        "trim_offsets": false,
        "use_regex": pattern.is_none(),
    });
    (pattern.map(isolating).into_iter())
        .chain([to_bytes])
        .collect()
}

pub fn read_word_piece(repository: &dyn Repository, settings: &Settings) -> Result<Definition> {
    let lines = repository.text(WORD_PIECE_FILE)?.unwrap_or_default();
    let mut vocab: Vocab = lines.lines().map(str::to_owned).zip(0..).collect();
    let specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
    let added_tokens = place_added_tokens(&mut vocab, settings, &specials);
    let frame = frame(&vocab, settings, "[CLS]", "[SEP]");
    let model = Model::WordPiece {
        vocab,
        unknown: settings.token("unk_token").unwrap_or("[UNK]").to_owned(),
        max_word_chars: 100,
    };
    Ok(Definition {
        normalizer: vec![json!({
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings.flag("tokenize_chinese_chars").unwrap_or(true),
            "strip_accents": settings.flag("strip_accents"),
            "lowercase": settings.flag("do_lower_case").unwrap_or(true),
        })],
        pre_tokenizer: vec![json!({"type": "BertPreTokenizer"})],
        added_tokens,
        frame,
        ..Definition::new(repository.describe(WORD_PIECE_FILE), model)
    })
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
