//! Reads a range of a sliced or permuted tensor in few reads and bounded memory.
//!
//! The range is cut into boxes. A box whose values lie close together in the source is read in
//! one piece and rearranged in memory; any other is split further. So even a transpose never
//! needs its whole matrix.

use std::cmp::Reverse;

use crate::error::Result;

/// One read may fetch this many times the values that it needs.
const MAX_OVERREAD: u64 = 4;
/// A read this short costs no more than the call.
const FREE_SPAN: u64 = 2048;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: u64,
    /// In the source.
    pub stride: u64,
}

#[derive(Debug)]
pub struct View {
    offset: u64,
    axes: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    len: u64,
    from: u64,
    to: u64,
}

/// Fills a buffer with the source's values from a flat position on.
pub type Fetch<'a> = dyn FnMut(u64, &mut [f32]) -> Result<()> + 'a;

impl View {
    pub fn new(offset: u64, axes: Vec<Axis>) -> Self {
        let step = |index: usize| Step {
            len: axes[index].len,
            from: axes[index].stride,
            to: axes[index + 1..].iter().map(|axis| axis.len).product(),
        };
        let axes = (0..axes.len()).map(step).collect();
        Self { offset, axes }
    }

    /// What it was made from.
    pub fn layout(&self) -> (u64, Vec<Axis>) {
        let axis = |&Step { len, from, .. }| Axis { len, stride: from };
        (self.offset, self.axes.iter().map(axis).collect())
    }

    /// Whether neighbours in a row lie apart in the source.
    pub fn is_transposed(&self) -> bool {
        self.axes.last().is_some_and(|row| row.from != 1)
    }

    /// Whether its rows consist of whole runs, if the source is cut into runs of this length.
    pub fn keeps_runs_of(&self, len: u64) -> bool {
        let Some((row, outer)) = self.axes.split_last() else {
            return false;
        };
        let mut steps = (outer.iter().map(|step| step.from)).chain([self.offset, row.len]);
        row.from == 1 && steps.all(|step| step.is_multiple_of(len))
    }

    pub fn read(&self, start: u64, out: &mut [f32], fetch: &mut Fetch) -> Result<()> {
        read_range(&self.axes, self.offset, start, out, fetch)
    }
}

fn read_range(
    axes: &[Step],
    offset: u64,
    mut start: u64,
    mut out: &mut [f32],
    fetch: &mut Fetch,
) -> Result<()> {
    let Some((outer, inner)) = axes.split_first() else {
        return fetch(offset, out);
    };
    while !out.is_empty() {
        let (index, within) = (start / outer.to, start % outer.to);
        let offset = offset + index * outer.from;
        let whole = out.len() as u64 / outer.to;
        let count = if within == 0 && whole > 0 {
            let mut steps = axes.to_vec();
            steps[0].len = whole;
            steps.retain(|step| step.len > 1);
            steps.sort_by_key(|step| Reverse(step.from));
            read_box(&steps, offset, out, fetch)?;
            whole * outer.to
        } else {
            let count = (outer.to - within).min(out.len() as u64);
            read_range(inner, offset, within, &mut out[..count as usize], fetch)?;
            count
        };
        start += count;
        out = &mut out[count as usize..];
    }
    Ok(())
}

/// `steps` is in the source's order.
fn read_box(steps: &[Step], offset: u64, out: &mut [f32], fetch: &mut Fetch) -> Result<()> {
    let count: u64 = steps.iter().map(|step| step.len).product();
    let span = 1 + steps.iter().map(|s| (s.len - 1) * s.from).sum::<u64>();
    if span == count && steps.iter().all(|step| step.from == step.to) {
        return fetch(offset, &mut out[..count as usize]);
    }
    if span <= FREE_SPAN.max(count * MAX_OVERREAD) {
        let mut covering = vec![0.0; span as usize];
        fetch(offset, &mut covering)?;
        rearrange(steps, &covering, out);
        return Ok(());
    }
    let (outer, inner) = (steps[0], &steps[1..]);
    (0..outer.len).try_for_each(|index| {
        let out = &mut out[(index * outer.to) as usize..];
        read_box(inner, offset + index * outer.from, out, fetch)
    })
}

fn rearrange(steps: &[Step], source: &[f32], out: &mut [f32]) {
    match *steps {
        [] => out[0] = source[0],
        [
            Step {
                len,
                from: 1,
                to: 1,
            },
        ] => {
            out[..len as usize].copy_from_slice(&source[..len as usize]);
        }
        [Step { len, from, to }] => {
            (0..len).for_each(|i| out[(i * to) as usize] = source[(i * from) as usize]);
        }
        [Step { len, from, to }, ref inner @ ..] => (0..len).for_each(|i| {
            let (from, to) = ((i * from) as usize, (i * to) as usize);
            rearrange(inner, &source[from..], &mut out[to..]);
        }),
    }
}
