//! Tensors that are joined along an axis.

use super::Tensor;

/// Takes a run from each part in turn, again and again.
#[derive(Debug)]
pub struct Join {
    pub parts: Vec<Tensor>,
    /// The sums of the runs' lengths.
    ends: Vec<u64>,
}

/// The rest of one part's run.
pub struct Run<'a> {
    pub part: &'a Tensor,
    /// In the part.
    pub start: u64,
    pub len: u64,
}

impl Join {
    /// There is at least one part, and their shapes differ along `axis` alone.
    pub fn new(parts: Vec<Tensor>, axis: usize) -> Self {
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.shape()[axis..].iter().product::<u64>();
            Some(*end)
        });
        let ends = ends.collect();
        Self { parts, ends }
    }

    /// Where the values from a flat position on come from.
    pub fn locate(&self, position: u64) -> Run<'_> {
        let round_len = self.ends[self.ends.len() - 1];
        let (round, within) = (position / round_len, position % round_len);
        let index = self.ends.partition_point(|&end| end <= within);
        let begin = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let end = self.ends[index];
        Run {
            part: &self.parts[index],
            start: round * (end - begin) + (within - begin),
            len: end - within,
        }
    }
}
