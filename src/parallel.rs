//! Runs jobs on several threads.
//!
//! rayon cannot take its place. It splits a list into far-apart halves, and here jobs must start in
//! their order: a stream from the Hub cannot go back, and a disk reads ahead.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::error::Result;

pub fn core_count() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// Hands out `jobs` in order, each thread with its own state. Stops at a failure, and returns
/// that of the earliest job, so that the message does not depend on the threads.
pub fn for_each<Job: Sync, State>(
    threads: NonZeroUsize,
    jobs: &[Job],
    new_state: impl Fn() -> State + Sync,
    run: impl Fn(&mut State, &Job) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let failures = Mutex::new(Vec::new());
    let work = || {
        let mut state = new_state();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(index) else { return };
            if let Err(error) = run(&mut state, job) {
                next.store(jobs.len(), Ordering::Relaxed);
                failures
                    .lock()
                    .expect("no holder panics")
                    .push((index, error));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.get().min(jobs.len()) {
            // If the system refuses a thread, the others do its share.
            thread::Builder::new().spawn_scoped(scope, work).ok();
        }
        work();
    });
    let failures = failures.into_inner().expect("no holder panics");
    let earliest = failures.into_iter().min_by_key(|(index, _)| *index);
    earliest.map_or(Ok(()), |(_, error)| Err(error))
}

/// As `for_each`, for jobs that a thread takes for its own, such as parts of a buffer.
pub fn try_consume<Job: Send, State>(
    threads: NonZeroUsize,
    jobs: impl IntoIterator<Item = Job>,
    new_state: impl Fn() -> State + Sync,
    run: impl Fn(&mut State, Job) -> Result<()> + Sync,
) -> Result<()> {
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| Mutex::new(Some(job))));
    for_each(threads, &jobs, new_state, |state, job| {
        let job = job.lock().expect("no holder panics").take();
        run(state, job.expect("each job is handed out once"))
    })
}

/// As `try_consume`, for work that cannot fail.
pub fn consume<Job: Send>(
    threads: NonZeroUsize,
    jobs: impl IntoIterator<Item = Job>,
    run: impl Fn(Job) + Sync,
) {
    let infallible = |(): &mut (), job| {
        run(job);
        Ok(())
    };
    try_consume(threads, jobs, || (), infallible).expect("no job fails");
}
