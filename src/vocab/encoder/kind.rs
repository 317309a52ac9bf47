//! Which of a GGUF file's algorithms a tokenizer is.

use tokenizers::ModelWrapper;

use super::assembly::MergeList;
use super::unigram::PieceScores;
use crate::vocab::files::SPACE_MARK;

/// How byte-level BPE spells a space.
pub(super) const BYTE_LEVEL_SPACE: char = 'Ġ';

/// The algorithms that a GGUF file can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ByteLevelBpe,
    /// Merges over raw text, with `▁` for a space.
    SentencePieceBpe,
    /// The same tokens, joined by score instead of by a list of merges.
    SentencePiece,
    WordPiece,
    Unigram,
}

impl Kind {
    /// Goes by what the pipeline does, since one behaviour can be written in many ways.
    /// `spelling` is what it makes of two words with a space between.
    pub(super) fn of(
        model: &ModelWrapper,
        spelling: &str,
        merges: &MergeList,
        unigram: Option<&PieceScores>,
        has_sentencepiece_model: bool,
    ) -> Option<Self> {
        Some(match model {
            ModelWrapper::WordPiece(_) => Self::WordPiece,
            ModelWrapper::BPE(_) if spelling.contains(BYTE_LEVEL_SPACE) => Self::ByteLevelBpe,
            _ if !spelling.contains(SPACE_MARK) => return None,
            // llama.cpp's Unigram has no byte fallback, so it would lose every line break.
            _ if unigram.is_some_and(|model| model.byte_fallback) => Self::SentencePiece,
            _ if unigram.is_some() => Self::Unigram,
            // Older runtimes put a space before the text only for this kind.
            _ if spelling.starts_with(SPACE_MARK) => Self::SentencePiece,
            _ if has_sentencepiece_model || comes_from_scores(merges) => Self::SentencePiece,
            _ => Self::SentencePieceBpe,
        })
    }

    /// The value of `tokenizer.ggml.model`.
    pub fn model_name(self) -> &'static str {
        match self {
            Self::ByteLevelBpe | Self::SentencePieceBpe => "gpt2",
            Self::SentencePiece => "llama",
            Self::WordPiece => "bert",
            Self::Unigram => "t5",
        }
    }

    /// Whether a file has merges, and with them a split rule that goes by name.
    pub fn has_merges(self) -> bool {
        matches!(self, Self::ByteLevelBpe | Self::SentencePieceBpe)
    }
}

/// Merges derived from SentencePiece's scores list every way to make a token. Trained merges
/// have one way, with rare exceptions.
fn comes_from_scores(merges: &MergeList) -> bool {
    let repeats = merges.ids.windows(2).filter(|two| two[0][2] == two[1][2]);
    repeats.count() * 20 > merges.ids.len()
}
