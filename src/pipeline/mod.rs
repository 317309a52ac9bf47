//! Runs a plan: workers read ranges of rows, encode them and write them at their offsets.

mod destination;
mod lock;
mod output;
mod partial;
mod read_ahead;
mod rewrite;
mod worker;
mod writer;

pub use destination::{
    make_room, note_stale_files, occupied, refuse_unsafe_destination, refuse_unusable_destination,
};
pub use lock::lock_split_outputs;
pub use output::{PendingFile, write_whole};
pub use partial::{discard_unfinished, folder_of};
pub use rewrite::{Rewrite, rewrite};
pub use writer::Writer;
