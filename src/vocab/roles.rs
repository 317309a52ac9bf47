//! Writes which tokens have a role: beginning a text, ending a reply, standing for the unknown.

use super::encoder::Kind;
use super::source::SourceTokenizer;
use crate::error::{Error, Result, abridged};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer as keys;
use crate::report::Reporter;
use crate::tokenizer::Vocabulary;

/// Adds the keys that name tokens by role to those of a vocabulary of `count` tokens.
pub fn write_roles(
    source: &SourceTokenizer,
    count: usize,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) -> Result<()> {
    // A file can put one token on each side of a prompt: its BOS and its EOS.
    let only = |ids: &[u32]| <[u32; 1]>::try_from(ids).ok().map(|[id]| id);
    let frame = source.encoder.frame();
    let (first, last) = (only(&frame.before), only(&frame.after));
    let role = |role| source.role_id(role);
    let bos = first.or_else(|| role("bos"));
    let eos = last.or(source.stop_ids().first().copied());
    check_rows(source, [bos, eos], count, reporter)?;
    for (file, value) in source.unusable_stop_ids() {
        reporter.warn(&format!(
            "{file}: eos_token_id has {:.60}, which is not the id of a token, so it is left out \
             of the stop tokens",
            value.to_string()
        ));
    }

    let is_word_piece = source.encoder.kind == Kind::WordPiece;
    let separator = last.filter(|_| is_word_piece).or_else(|| role("sep"));
    for (key, id) in [
        (keys::BOS_ID, bos),
        (keys::EOS_ID, eos),
        (
            keys::UNKNOWN_ID,
            source.encoder.unknown_id.or_else(|| role("unk")),
        ),
        (keys::SEPARATOR_ID, separator),
        (keys::PADDING_ID, role("pad")),
        (keys::MASK_ID, role("mask")),
    ] {
        if let Some(id) = id.filter(|&id| (id as usize) < count) {
            metadata.set(key, id);
        }
    }
    metadata.set(keys::ADD_BOS, first.is_some());
    metadata.set(keys::ADD_EOS, last.is_some());
    if source.encoder.frame_is_disputed() {
        reporter.note(
            "the post-processor and `add_bos_token` or `add_eos_token` disagree; \
             a token that either adds is added",
        );
    }
    write_stops(source, eos, count, metadata, reporter);
    Ok(())
}

/// Writes the stop tokens other than `eos`, in place of any earlier ones.
pub(super) fn write_stops(
    source: &SourceTokenizer,
    eos: Option<u32>,
    count: usize,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) {
    for key in [keys::EOS_IDS, keys::EOT_ID, keys::EOM_ID] {
        metadata.remove(key);
    }
    let mut stops = source.stop_ids();
    stops.retain(|&id| (id as usize) < count);
    if stops.iter().any(|&id| Some(id) != eos) {
        let ids: Vec<i32> = stops.iter().map(|&id| id as i32).collect();
        metadata.set(keys::EOS_IDS, ids);
        stops.retain(|&id| Some(id) != eos);
        write_further_stops(source, stops, metadata, reporter);
    }
}

/// llama.cpp stops at EOS, at two more keys, and at spellings that it knows by itself.
fn write_further_stops(
    source: &SourceTokenizer,
    mut stops: Vec<u32>,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) {
    const KEYS: [&str; 2] = [keys::EOT_ID, keys::EOM_ID];
    if stops.len() > KEYS.len()
        && let Ok(vocabulary) = Vocabulary::load(metadata)
    {
        stops.retain(|id| !vocabulary.stop_tokens().contains(id));
    }
    // A token that ends a turn has first claim.
    stops.sort_by_key(|&id| {
        let token = source.encoder.token(id).unwrap_or_default();
        !source.templates.mention(&token)
    });
    let mut stops = stops.into_iter();
    for (key, id) in KEYS.into_iter().zip(stops.by_ref()) {
        metadata.set(key, id);
    }
    if stops.len() > 0 {
        reporter.warn(&format!(
            "a GGUF file has room for three stop tokens, so llama.cpp will not stop at {}",
            abridged(stops.map(|id| source.encoder.describe(id)))
        ));
    }
}

/// A token past the embedding's last row cannot be in the file.
fn check_rows(
    source: &SourceTokenizer,
    [bos, eos]: [Option<u32>; 2],
    rows: usize,
    reporter: &dyn Reporter,
) -> Result<()> {
    let no_row = |id: &u32| *id as usize >= rows;
    let in_template = (source.encoder.added_tokens.iter())
        .find(|(id, token)| no_row(id) && source.templates.mention(&token.content));
    for (id, role) in [
        (bos, "begins a text"),
        (eos, "ends a text"),
        (in_template.map(|(&id, _)| id), "is in the chat template"),
    ] {
        if let Some(id) = id.filter(no_row) {
            let token = source.encoder.describe(id);
            return Err(Error::invalid(
                &source.encoder.file,
                format!("the token {token} {role}, but the embedding has only {rows} rows"),
                "Save the model again after `model.resize_token_embeddings(len(tokenizer))`, \
                 or use the tokenizer that it was trained with.",
            ));
        }
    }
    if rows < source.encoder.token_count {
        let dropped =
            (rows as u32..source.encoder.token_count as u32).map(|id| source.encoder.describe(id));
        reporter.warn(&format!(
            "the embedding has {rows} rows, so tokens with no row were dropped: {}",
            abridged(dropped)
        ));
    }
    Ok(())
}
