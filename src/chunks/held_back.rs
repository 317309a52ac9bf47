//! Keeps a few chunks out of calibration, to measure the result on.

use super::{Chunker, Chunks, Text, USUAL_CHUNK_LEN};
use crate::error::Result;

const MOST_CHUNKS: usize = 4;
const MOST_TOKENS: usize = MOST_CHUNKS * USUAL_CHUNK_LEN;
/// A text that is shorter than was asked for gives up only the tokens beyond these.
const PLENTY_OF_TOKENS: usize = 32 * USUAL_CHUNK_LEN;

impl Chunker<'_> {
    /// The chunks to calibrate on, and those that are held back if any can be spared.
    pub fn cut_and_hold_back(&self, texts: &[Text]) -> Result<(Chunks, Option<Chunks>)> {
        let (asked, len) = (self.count(), self.len);
        let wanted = (MOST_TOKENS / len).clamp(1, MOST_CHUNKS).min(asked);
        let all = self.cut_with_extra(texts, wanted)?;
        let count = all.count();
        let needed = match self.options.count.is_some() && count >= asked {
            true => asked,
            false => asked.min(PLENTY_OF_TOKENS.div_ceil(len)),
        };
        let held = count.saturating_sub(needed).min(wanted);
        let places = Vec::from_iter((0..held).map(|index| match count - held == asked {
            // So that calibration has the first chunks, as llama-imatrix does.
            true => asked + index,
            false => (2 * index + 1) * count / (2 * held),
        }));
        let select = |is_held: bool| {
            let chunks = all.tokens.chunks(len).enumerate();
            let chosen = chunks.filter(|(place, _)| places.contains(place) == is_held);
            let tokens = chosen.flat_map(|(_, chunk)| chunk).copied().collect();
            Chunks { tokens, len }
        };
        let (used, held_back) = (select(false), select(true));

        let labels = Vec::from_iter(texts.iter().map(|text| &*text.label)).join(" and ");
        let verb = if texts.len() == 1 { "fills" } else { "fill" };
        if count < asked {
            let note = format!("{labels} {verb} only {count} of {asked} chunks");
            self.reporter.note(&note);
        }
        if held == 0 {
            self.reporter.note(&format!(
                "no text is left to measure the result on; that takes {} tokens in all, or fewer \
                 --chunks",
                (needed + 1) * len
            ));
        } else if held < wanted || used.count() < asked {
            self.reporter.note(&format!(
                "calibrating on {used}, and holding back {held} to measure the result on"
            ));
        }
        Ok((used, (held > 0).then_some(held_back)))
    }
}
