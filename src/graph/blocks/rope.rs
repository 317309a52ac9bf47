//! Rotary positions, with linear, YaRN and tabulated scaling.

use std::f32::consts::TAU;

use super::{Layer, Scope};
use crate::error::Result;
use crate::matrix::Matrix;

const USUAL_BASE: f32 = 10000.0;
const SECTIONS: &str = "rope.dimension_sections";

/// Which two values of a head turn together.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    /// llama.cpp's `NORM`.
    Neighbours,
    /// Its `NEOX`.
    Halves,
    /// Its `MROPE`: halves, in sections that follow time, height and width.
    Sections,
    /// Its `IMROPE`: the same, with the sections interleaved.
    InterleavedSections,
}

#[derive(Clone)]
pub struct Rope {
    /// The values of a head that turn, if not all.
    pub len: Option<usize>,
    pub base: f32,
    /// By which the context is stretched.
    pub factor: f32,
    /// What the turned values are multiplied by, before YaRN's own share.
    pub magnitude: f32,
    /// YaRN keeps the frequencies that turn more often than the first of these within the original
    /// context, and stretches in full those that turn less often than the second.
    pub yarn_turns: Option<(f32, f32)>,
    pairing: Pairing,
    /// Whether a tensor divides each frequency.
    is_tabulated: bool,
    /// The length of that tensor, if it has more entries than are used.
    table_len: Option<usize>,
}

impl Rope {
    pub fn new(scope: &Scope, pairing: Pairing) -> Self {
        let keys = scope.keys;
        let scaling = keys.text("rope.scaling.type");
        let factor = (keys.positive("rope.scaling.factor")).or(keys.positive("rope.scale_linear"));
        Self {
            len: keys.count("rope.dimension_count"),
            base: keys.positive("rope.freq_base").unwrap_or(USUAL_BASE),
            factor: factor.filter(|_| scaling != Some("none")).unwrap_or(1.0),
            magnitude: keys.positive("rope.scaling.attn_factor").unwrap_or(1.0),
            yarn_turns: (scaling == Some("yarn")).then_some((32.0, 1.0)),
            pairing,
            is_tabulated: true,
            table_len: None,
        }
    }

    /// In sections if the keys give some, as those of a model that also sees pictures do.
    pub fn sectioned_or(scope: &Scope, pairing: Pairing) -> Self {
        let has_sections = (0..2).all(|axis| scope.keys.item(SECTIONS, axis) > Some(0));
        Self::new(
            scope,
            if has_sections {
                Pairing::Sections
            } else {
                pairing
            },
        )
    }

    /// For sliding layers that differ from the others only in their base, if at all.
    pub fn with_sliding_base(self, scope: &Scope) -> Self {
        let base = (scope.keys.positive("rope.freq_base_swa")).unwrap_or(self.base);
        Self { base, ..self }
    }

    /// For sliding layers that have a rope of their own, which is not scaled.
    pub fn for_sliding_layers(self, scope: &Scope) -> Self {
        Self {
            len: scope.keys.count("rope.dimension_count_swa").or(self.len),
            base: (scope.keys.positive("rope.freq_base_swa")).unwrap_or(USUAL_BASE),
            factor: 1.0,
            is_tabulated: false,
            ..self
        }
    }

    /// For the architectures that read YaRN's ramp from the keys.
    pub fn with_stated_turns(self, scope: &Scope) -> Self {
        let stated = |end| {
            scope
                .keys
                .positive(&format!("rope.scaling.yarn_beta_{end}"))
        };
        let turns = |(fast, slow)| {
            (
                stated("fast").unwrap_or(fast),
                stated("slow").unwrap_or(slow),
            )
        };
        let yarn_turns = self.yarn_turns.map(turns);
        Self { yarn_turns, ..self }
    }

    /// Turns half as many values as the keys say, or half of a head of `head_len`.
    pub fn halved(self, head_len: usize) -> Self {
        let half = self.len.unwrap_or(head_len) / 2;
        Self {
            len: Some(half),
            table_len: Some(half),
            ..self
        }
    }

    /// YaRN's factor on attention for a stretched context, at some `strength`.
    pub fn mscale(&self, strength: f32) -> f32 {
        1.0 + 0.1 * strength * self.factor.max(1.0).ln()
    }

    /// The angle that each pair turns by from one token to the next.
    fn frequencies(&self, scope: &Scope, pairs: usize) -> Result<Vec<f32>> {
        let network = scope.pass.network;
        let original_len = scope.keys.count("rope.scaling.original_context_length");
        let original_len = original_len.unwrap_or(network.context_len);
        let divisors = match self.is_tabulated {
            true => divisors(
                &scope.within(""),
                self.table_len.unwrap_or(pairs),
                network.longest > original_len,
            )?,
            false => None,
        };
        let pair_that_turns =
            |turns: f32| pairs as f32 * (original_len as f32 / (turns * TAU)).log(self.base);
        let stretched_share = |pair: usize| {
            self.yarn_turns.map_or(1.0, |(fast, slow)| {
                let first = pair_that_turns(fast).floor().max(0.0);
                let last = pair_that_turns(slow).ceil().min(2.0 * pairs as f32 - 1.0);
                ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0)
            })
        };
        let frequency = |pair: usize| {
            let (plain, share) = (
                self.base.powf(-(pair as f32) / pairs as f32),
                stretched_share(pair),
            );
            let divisor = divisors.as_ref().map_or(1.0, |all| all[pair]);
            match self.follows_text(scope, pair) {
                true => plain / divisor * (1.0 - share + share / self.factor),
                false => 0.0,
            }
        };
        Ok((0..pairs).map(frequency).collect())
    }

    /// Text has one position in time, height and width. A pair in none of them does not turn.
    fn follows_text(&self, scope: &Scope, pair: usize) -> bool {
        let sections = [0, 1, 2, 3].map(|axis| scope.keys.item(SECTIONS, axis).unwrap_or(0));
        let Some(place) = pair.checked_rem(sections.iter().sum()) else {
            return true;
        };
        match self.pairing {
            Pairing::Neighbours | Pairing::Halves => true,
            Pairing::Sections => place < sections[..3].iter().sum(),
            Pairing::InterleavedSections => place / 3 < sections[place % 3],
        }
    }
}

fn divisors(scope: &Scope, pairs: usize, is_long: bool) -> Result<Option<Vec<f32>>> {
    let read = |stem| scope.values_if_present(&format!("{stem}.weight"), &[pairs]);
    let (long, short) = (read("rope_factors_long")?, read("rope_factors_short")?);
    Ok(read("rope_freqs")?.or(if is_long { long } else { short }))
}

impl Layer<'_> {
    /// Turns the values of each head from `offset` on.
    pub fn rotate(
        &self,
        rope: &Rope,
        heads: &mut Matrix,
        head_len: usize,
        offset: usize,
    ) -> Result<()> {
        self.rotate_at(rope, heads, head_len, offset, &self.positions())
    }

    /// Of the tokens of one sequence. Those of a batch all have the same.
    pub(super) fn positions(&self) -> Vec<f32> {
        let tokens = 0..self.batch.sequence_len;
        tokens
            .map(|token| self.batch.position(token) as f32)
            .collect()
    }

    /// As `rotate`, where the rows of each sequence stand at `positions`.
    pub(super) fn rotate_at(
        &self,
        rope: &Rope,
        heads: &mut Matrix,
        head_len: usize,
        offset: usize,
        positions: &[f32],
    ) -> Result<()> {
        let pairs = rope.len.unwrap_or(head_len) / 2;
        if pairs == 0 || offset + 2 * pairs > head_len {
            return Err(self.keys.bad("rope.dimension_count"));
        }
        let frequencies = rope.frequencies(self, pairs)?;
        let magnitude = rope.magnitude * rope.yarn_turns.map_or(1.0, |_| rope.mscale(1.0));
        let sequence_len = positions.len().min(heads.row_count());
        let turns = positions[..sequence_len].iter().flat_map(|&position| {
            frequencies.iter().map(move |frequency| {
                let (sin, cos) = (position * frequency).sin_cos();
                (sin * magnitude, cos * magnitude)
            })
        });
        let turns = Vec::from_iter(turns);
        let turn = |a: &mut f32, b: &mut f32, &(sin, cos): &(f32, f32)| {
            (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        };
        heads.change_rows(self.threads, |token, row| {
            let turns = &turns[token % sequence_len * pairs..][..pairs];
            for head in row.chunks_exact_mut(head_len) {
                let values = &mut head[offset..][..2 * pairs];
                if rope.pairing == Pairing::Neighbours {
                    let both = values.as_chunks_mut().0.iter_mut();
                    both.zip(turns).for_each(|([a, b], by)| turn(a, b, by));
                } else {
                    let (first, second) = values.split_at_mut(pairs);
                    let both = first.iter_mut().zip(second);
                    both.zip(turns).for_each(|((a, b), by)| turn(a, b, by));
                }
            }
        });
        Ok(())
    }
}
