//! Spreads the reading of rows over threads.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

use super::comparer::{Comparer, Subject};
use super::tally::Tally;
use super::{Coverage, misplaced};
use crate::error::Result;
use crate::parallel;
use crate::report::Reporter;
use crate::source::{Tensor, sampled_rows};

const JOB_LEN: u64 = 1 << 22;
/// The search for misplaced rows reads the source again, so it follows after this many tensors,
/// while they are still in the page cache.
const TENSORS_AT_ONCE: usize = 24;

/// A tensor's index, and some of its rows.
type Job = (usize, Range<u64>);

/// One tally for each of `subjects`.
pub fn tally_all<'a>(
    subjects: &[Subject],
    coverage: Coverage,
    threads: NonZeroUsize,
    new_comparer: impl Fn() -> Comparer<'a> + Sync,
    reporter: &dyn Reporter,
) -> Result<Vec<Tally>> {
    let jobs = subjects.iter().enumerate().flat_map(|(index, subject)| {
        let ranges = row_ranges(&subject.stored, coverage);
        ranges.into_iter().map(move |rows| (index, rows))
    });
    let jobs: Vec<Job> = jobs.collect();
    let bytes = |(index, rows): &Job| {
        let Subject { ty, stored, .. } = &subjects[*index];
        ty.bytes_for((rows.end - rows.start) * stored.row_len())
    };
    let searches = coverage == Coverage::EveryRow;
    let mut tallies = vec![Tally::default(); subjects.len()];
    let tally_group = |jobs: &[Job]| {
        let parts = in_order(threads, jobs, &new_comparer, |comparer, job| {
            let subject = &subjects[job.0];
            let tally = comparer.tally(subject, subject.source, job.1.clone())?;
            reporter.advance(bytes(job));
            Ok(tally)
        })?;
        for (index, part) in parts {
            tallies[index].add(&part);
        }
        if searches {
            let found = in_order(threads, jobs, &new_comparer, |comparer, (index, rows)| {
                let suspects = &tallies[*index].suspects;
                misplaced::search(comparer, &subjects[*index], suspects, rows.clone())
            })?;
            for (index, rows) in found {
                (rows.into_iter()).for_each(|row| tallies[index].record_misplaced(row));
            }
        }
        Ok(())
    };
    reporter.start("checking", jobs.iter().map(bytes).sum());
    let outcome = jobs
        .chunk_by(|a, b| !searches || a.0 / TENSORS_AT_ONCE == b.0 / TENSORS_AT_ONCE)
        .try_for_each(tally_group);
    reporter.finish();
    outcome.map(|()| tallies)
}

/// Each job's tensor and result, in the order of the jobs, so that no sum depends on the threads.
fn in_order<'a, T: Send>(
    threads: NonZeroUsize,
    jobs: &[Job],
    new_comparer: impl Fn() -> Comparer<'a> + Sync,
    run: impl Fn(&mut Comparer<'a>, &Job) -> Result<T> + Sync,
) -> Result<Vec<(usize, T)>> {
    let results = Mutex::new(Vec::new());
    parallel::for_each(threads, jobs, new_comparer, |comparer, job| {
        let result = (job.0, job.1.start, run(comparer, job)?);
        results.lock().expect("no holder panics").push(result);
        Ok(())
    })?;
    let mut results = results.into_inner().expect("no holder panics");
    results.sort_by_key(|&(index, start, _)| (index, start));
    let results = results.into_iter();
    Ok(results.map(|(index, _, result)| (index, result)).collect())
}

pub fn row_ranges(tensor: &Tensor, coverage: Coverage) -> Vec<Range<u64>> {
    let Some(rows @ 1..) = tensor.len().checked_div(tensor.row_len()) else {
        return Vec::new();
    };
    if coverage == Coverage::Sampled {
        return sampled_rows(rows).map(|row| row..row + 1).collect();
    }
    let step = JOB_LEN.div_ceil(tensor.row_len());
    (0..rows)
        .step_by(step as usize)
        .map(|start| start..rows.min(start + step))
        .collect()
}
