//! Runs the matrices of a stack side by side: a layer's experts, or its heads.

use std::num::NonZeroUsize;

use super::Scope;
use crate::error::Result;
use crate::graph::names::Slice;
use crate::matrix::Matrix;
use crate::parallel;

/// Results that are held for each thread, so that they can be taken in order.
const HELD_PER_THREAD: usize = 4;
/// An observer may make a Hessian for each matrix. Those that exist together stay within 1 GiB.
const MAX_HESSIAN_VALUES: usize = 1 << 28;

impl Scope<'_> {
    /// Gives `take` the result of `run` for each of `slices`, in their order whatever the threads.
    /// The stacks hold `count` matrices, whose inputs have at most `widest` columns.
    pub(super) fn for_each_slice(
        &self,
        slices: &[Slice],
        count: usize,
        widest: usize,
        run: impl Fn(&Scope, usize) -> Result<Matrix> + Sync,
        mut take: impl FnMut(usize, Matrix),
    ) -> Result<()> {
        let room =
            (self.pass.observer).map_or(usize::MAX, |_| MAX_HESSIAN_VALUES / widest / widest);
        let at_once = self.threads.get().min(slices.len()).min(room);
        let at_once = NonZeroUsize::new(at_once).unwrap_or(NonZeroUsize::MIN);
        let threads = self.threads.div_ceil(at_once);
        for wave in slices.chunks(HELD_PER_THREAD * at_once.get()) {
            let mut results = vec![Matrix::default(); wave.len()];
            let jobs = wave.iter().zip(&mut results);
            parallel::try_consume(
                at_once,
                jobs,
                || (),
                |(), (&slice, result)| {
                    let scope = Scope {
                        threads,
                        ..self.sliced(slice, count)
                    };
                    *result = run(&scope, slice.index())?;
                    Ok(())
                },
            )?;
            (wave.iter().zip(results)).for_each(|(slice, result)| take(slice.index(), result));
        }
        Ok(())
    }
}
