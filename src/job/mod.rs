//! The steps of each command from start to end, without arguments or display.

mod adapter_file;
mod calibration;
mod chat;
mod checks;
mod convert;
mod draft;
mod edit;
mod eval;
mod gguf_base;
mod imatrix;
mod modelfile;
mod naming;
mod produce;
mod quantize;
mod run;
mod runnable;
mod script_name;
mod source;
mod tokenize;
mod types_file;
mod unquantized;
mod verify;

pub use adapter_file::AdapterOptions;
pub use convert::{Conversion, convert};
pub use edit::{Change, Edit, Edited, Setting, Wishes, edit};
pub use eval::{Evaluated, Evaluation, Standing, evaluate};
pub use imatrix::{Gathered, Gathering, gather_importance};
pub use modelfile::modelfile_path;
pub use naming::{OutputName, without_type};
pub use produce::{Produced, Production};
pub use quantize::quantize;
pub use run::{Prompting, Stop, complete};
pub use source::Source;
pub use tokenize::FileTokenizer;
pub use unquantized::find_unquantized;
pub use verify::{Verdict, verify};
