//! Assembles the `tokenizers` engine, which is what transformers runs, from a definition.

use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{
    AddedToken, ModelWrapper, NormalizerWrapper, OffsetType, PreTokenizer, PreTokenizerWrapper,
    Result, Token, Tokenizer,
};

use super::charsmap;
use super::matching::Matcher;
use super::unigram::PieceScores;
use crate::gguf::Strings;
use crate::vocab::files::{MAX_TOKENS, Model};

/// The merges of a BPE model, best first.
#[derive(Default)]
pub struct MergeList {
    /// As a GGUF file holds them: two tokens with a space between.
    pub pairs: Strings,
    /// The ids of the left token, the right token and the result.
    pub ids: Vec<[u32; 3]>,
}

/// What turns words into ids.
pub enum Algorithm {
    /// The engine's own model.
    Engine,
    // With these, that model only maps tokens to ids.
    Unigram(PieceScores),
    Rwkv(Matcher),
    Plamo(Matcher),
}

pub fn assemble(
    model: Model,
    scores: &[f32],
    normalizer: &[Value],
    pre_tokenizer: &[Value],
    added_tokens: impl Iterator<Item = AddedToken>,
) -> Result<(Tokenizer, MergeList, Algorithm)> {
    let (model, merges, algorithm) = build_model(model, scores)?;
    let mut engine = Tokenizer::new(model);
    if !charsmap::all_are_sound(normalizer) {
        return Err("its character map is damaged".into());
    }
    let sequence = json!({"type": "Sequence", "normalizers": normalizer});
    let normalizer: NormalizerWrapper = serde_json::from_str(&sequence.to_string())
        .map_err(|error| format!("its normalizer cannot be read: {error}"))?;
    engine.with_normalizer(Some(normalizer))?;
    let sequence = json!({"type": "Sequence", "pretokenizers": pre_tokenizer});
    let pre_tokenizer: PreTokenizerWrapper = serde_json::from_str(&sequence.to_string())
        .map_err(|error| format!("its pre-tokenizer cannot be read: {error}"))?;
    engine.with_pre_tokenizer(Some(pre_tokenizer));
    add_tokens(&mut engine, added_tokens)?;
    Ok((engine, merges, algorithm))
}

/// Runs the engine with `tokenize` in place of its model.
pub fn encode_words(
    engine: &Tokenizer,
    text: &str,
    tokenize: impl Fn(&str) -> Result<Vec<Token>>,
) -> Result<Vec<u32>> {
    let added = engine.get_added_vocabulary();
    let mut words = added.extract_and_normalize(engine.get_normalizer(), text);
    if let Some(pre_tokenizer) = engine.get_pre_tokenizer() {
        pre_tokenizer.pre_tokenize(&mut words)?;
    }
    words.tokenize(|word| tokenize(word.get()))?;
    let encoding = words.into_encoding(None, 0, OffsetType::None)?;
    Ok(encoding.get_ids().to_vec())
}

/// Adds each token once. It is special if any of its mentions says so.
fn add_tokens(engine: &mut Tokenizer, tokens: impl Iterator<Item = AddedToken>) -> Result<()> {
    let mut distinct = indexmap::IndexMap::new();
    for token in tokens {
        let special = token.special;
        let first = distinct.entry(token.content.clone()).or_insert(token);
        first.special |= special;
    }
    engine.add_tokens(distinct.into_values()).map(drop)
}

fn build_model(model: Model, scores: &[f32]) -> Result<(ModelWrapper, MergeList, Algorithm)> {
    let (mut list, mut algorithm) = (MergeList::default(), Algorithm::Engine);
    let model = match model {
        Model::Bpe {
            vocab,
            merges,
            options,
        } => {
            check_ids(&vocab)?;
            list = merge_list(&vocab, &merges)?;
            let mut builder = BPE::builder()
                .fuse_unk(options.fuse_unknown)
                .byte_fallback(options.byte_fallback)
                .ignore_merges(options.ignore_merges);
            // Byte-level files often name an unknown token that they neither have nor need.
            if let Some(unknown) = options.unknown.filter(|text| vocab.contains_key(text)) {
                builder = builder.unk_token(unknown);
            }
            builder.vocab_and_merges(vocab, merges).build()?.into()
        }
        Model::WordPiece {
            vocab,
            unknown,
            max_word_chars,
        } => {
            check_ids(&vocab)?;
            if !vocab.contains_key(&unknown) {
                return Err(
                    format!("the unknown token {unknown:?} is not among its tokens").into(),
                );
            }
            let builder = WordPiece::builder().vocab(vocab).unk_token(unknown);
            let builder = builder.max_input_chars_per_word(max_word_chars);
            builder.build()?.into()
        }
        Model::Unigram {
            pieces,
            unknown,
            byte_fallback,
        } => {
            let (scores, ids) = PieceScores::new(pieces, unknown, byte_fallback)?;
            algorithm = Algorithm::Unigram(scores);
            ids.into()
        }
        Model::Rwkv(vocab) => {
            algorithm = Algorithm::Rwkv(Matcher::longest_first(&vocab));
            id_table(vocab)?
        }
        Model::Plamo(vocab) => {
            algorithm = Algorithm::Plamo(Matcher::best_path(&vocab, scores));
            id_table(vocab)?
        }
    };
    Ok((model, list, algorithm))
}

fn id_table(vocab: Vocab) -> Result<ModelWrapper> {
    check_ids(&vocab)?;
    Ok(WordLevel::builder().vocab(vocab).build()?.into())
}

fn check_ids(vocab: &Vocab) -> Result<()> {
    let Some((token, &last)) = vocab.iter().max_by_key(|(_, id)| **id) else {
        return Err("it has no tokens".into());
    };
    if last as usize >= MAX_TOKENS {
        return Err(format!("{token:?} has the id {last}, and the limit is {MAX_TOKENS}").into());
    }
    let mut owners = vec![None; last as usize + 1];
    for (token, &id) in vocab {
        if let Some(other) = owners[id as usize].replace(token) {
            let (first, second) = (token.min(other), token.max(other));
            return Err(format!("{first:?} and {second:?} both have the id {id}").into());
        }
    }
    Ok(())
}

fn merge_list(vocab: &Vocab, merges: &[(String, String)]) -> Result<MergeList> {
    let mut list = MergeList::default();
    let mut text = String::new();
    for (left, right) in merges {
        let id = |token: &str| {
            let missing =
                || format!("the merge of {left:?} and {right:?} lacks the token {token:?}");
            vocab.get(token).copied().ok_or_else(missing)
        };
        text.clear();
        text.extend([left.as_str(), right]);
        list.ids.push([id(left)?, id(right)?, id(&text)?]);
        text.insert(left.len(), ' ');
        list.pairs.push(&text);
    }
    Ok(list)
}
