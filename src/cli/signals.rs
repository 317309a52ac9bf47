//! Ctrl-C and SIGTERM remove unfinished output before they end the process.

use crate::pipeline::discard_unfinished;

/// The process then dies of the signal itself, by which a shell knows to stop its loop. SIGHUP is
/// left alone, since a handler for it would undo `nohup`.
#[cfg(unix)]
pub fn clean_up_on_signals() {
    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::emulate_default_handler;

    let (registered, wait) = std::sync::mpsc::channel::<()>();
    // The thread registers, so that signals are never caught with no one to act on them.
    let watch = move || {
        let signals = Signals::new([SIGINT, SIGTERM]);
        drop(registered);
        if let Some(signal) = signals.ok().and_then(|mut caught| caught.forever().next()) {
            discard_unfinished(|| drop(emulate_default_handler(signal)));
        }
    };
    std::thread::Builder::new().spawn(watch).ok();
    wait.recv().ok();
}

#[cfg(windows)]
pub fn clean_up_on_signals() {
    const STATUS_CONTROL_C_EXIT: i32 = 0xC000_013A_u32 as i32;
    ctrlc::set_handler(|| discard_unfinished(|| std::process::exit(STATUS_CONTROL_C_EXIT))).ok();
}
