//! Keeps a few chunks out of calibration, to measure the result on.

use super::{Chunker, Chunks, Text, USUAL_CHUNK_LEN};
use crate::error::Result;

const MOST_CHUNKS: usize = 4;
const MOST_TOKENS: usize = MOST_CHUNKS * USUAL_CHUNK_LEN;
/// A text that is shorter than was asked for gives up only the tokens beyond these.
const PLENTY_OF_TOKENS: usize = 32 * USUAL_CHUNK_LEN;

impl Chunker<'_> {
    /// The chunks to calibrate on, and those to measure the result on, if there are any.
    pub fn cut_and_hold_back(&self, texts: &[Text]) -> Result<(Chunks, Option<Chunks>)> {
        let (asked, len) = (self.count(), self.len);
        let wanted = (MOST_TOKENS / len).clamp(1, MOST_CHUNKS).min(asked);
        let all = self.cut_at_most(texts, asked.saturating_add(wanted))?;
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
            let chunks = all.labelled().enumerate();
            let chosen = chunks.filter(|(place, _)| places.contains(place) == is_held);
            Chunks::gather(len, chosen.map(|(_, chunk)| chunk))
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
            return Ok((used, self.stand_in(texts, wanted)));
        }
        if held < wanted || used.count() < asked {
            self.reporter.note(&format!(
                "calibrating on {used}, and holding back {held} to measure the result on"
            ));
        }
        Ok((used, Some(held_back)))
    }

    /// Chunks of the built-in test text, unless calibration may see it or it fills no chunk.
    fn stand_in(&self, texts: &[Text], count: usize) -> Option<Chunks> {
        if texts.iter().any(|text| text.is_built_in) {
            return None;
        }
        let chunks = (self.cut_at_most(&[Text::for_testing(None).ok()?], count)).ok()?;
        (self.reporter).note("the result will be measured on the built-in test text instead");
        Some(chunks)
    }
}
