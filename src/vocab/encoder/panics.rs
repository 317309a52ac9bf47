//! The `tokenizers` crate panics on some pipelines that it has accepted, such as a regex that
//! backtracks without end. No inspection of a file can foresee them all.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic in `work` into an error, and prints nothing. Other panics are shown as ever.
pub fn catching<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let show = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CATCHING.get() {
                show(panic);
            }
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    result.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied());
        Err(format!(
            "the `tokenizers` library cannot run its normalizer and pre-tokenizer ({})",
            cause.unwrap_or("no cause given")
        )
        .into())
    })
}
