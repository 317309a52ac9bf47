//! The steps of each command from start to end, without arguments or display.

mod adapter_file;
mod calibration;
mod convert;
mod draft;
mod edit;
mod eval;
mod imatrix;
mod modelfile;
mod naming;
mod produce;
mod quantize;
mod run;
mod runnable;
mod script_name;
mod verify;

pub use convert::{Conversion, convert};
pub use draft::Source;
pub use edit::{Change, Edit, Edited, Setting, edit};
pub use eval::{Evaluated, Evaluation, Standing, evaluate};
pub use imatrix::{Gathered, Gathering, gather_importance};
pub use modelfile::modelfile_path;
pub use naming::{OutputName, find_unquantized, without_type};
pub use produce::{Produced, Production};
pub use quantize::quantize;
pub use run::{Prompting, Stop, complete};
pub use verify::{Verdict, verify};
