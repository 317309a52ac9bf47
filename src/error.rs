//! The one error type. Every failure names what is at fault, why, and the way out.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// More problems than this are counted, not shown.
const MOST_SHOWN: usize = 10;
/// EMFILE, which has no `ErrorKind`.
const TOO_MANY_OPEN_FILES: i32 = 24;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused an operation.
    #[error("{}: cannot {action}: {source}\n  {}", path.display(), io_remedy(source))]
    Io {
        path: PathBuf,
        action: &'static str,
        source: io::Error,
    },
    /// A file, tensor, repository or argument cannot be used.
    #[error("{subject}: {cause}\n  {remedy}")]
    Invalid {
        subject: String,
        cause: String,
        remedy: String,
    },
    /// Independent problems found in one pass.
    #[error(fmt = list_problems)]
    Several(Vec<Error>),
    /// Calibration's way to stop a layer part of the way through. It never reaches the user.
    #[error("the layer was interrupted")]
    Interrupted,
}

impl Error {
    /// `cause` is a lower-case clause; `remedy` is a whole sentence.
    pub fn invalid(subject: impl Display, cause: impl Display, remedy: impl Display) -> Self {
        Self::Invalid {
            subject: subject.to_string(),
            cause: cause.to_string(),
            remedy: remedy.to_string(),
        }
    }

    /// For `map_err`. `action` completes "cannot ...".
    pub fn io(path: &Path, action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            path: path.to_owned(),
            action,
            source,
        }
    }
}

/// Gathers problems, so that the user sees all of them in one run.
#[derive(Default)]
pub struct Problems(Vec<Error>);

impl Problems {
    pub fn push(&mut self, error: Error) {
        match error {
            Error::Several(errors) => self.0.extend(errors),
            error => self.0.push(error),
        }
    }

    /// The value, or `None` once the error is recorded.
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub fn into_result(mut self) -> Result<()> {
        match self.0.len() {
            0 => Ok(()),
            1 => Err(self.0.remove(0)),
            _ => Err(Error::Several(self.0)),
        }
    }
}

/// Joins the first few names and counts the rest.
pub fn abridged<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(4).map(|n| n.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

fn list_problems(errors: &[Error], out: &mut fmt::Formatter) -> fmt::Result {
    write!(out, "{} problems", errors.len())?;
    for error in errors.iter().take(MOST_SHOWN) {
        write!(out, "\n- {error}")?;
    }
    if errors.len() > MOST_SHOWN {
        write!(out, "\n- and {} more", errors.len() - MOST_SHOWN)?;
    }
    Ok(())
}

fn io_remedy(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound | NotADirectory | IsADirectory => "Check the path.",
        PermissionDenied | ReadOnlyFilesystem => "Check the permissions, or use another folder.",
        StorageFull | QuotaExceeded => "Free some space, or use another disk.",
        FileTooLarge => {
            "This is a limit on the size of one file, not a lack of space. Raise `ulimit -f`, use \
             another file system, or split the model with --split-max-size."
        }
        UnexpectedEof => "The file is shorter than it was. Run again once nothing is changing it.",
        _ if error.raw_os_error() == Some(TOO_MANY_OPEN_FILES) => {
            "Raise the limit with `ulimit -n`, or use fewer parts."
        }
        _ => "Check the file and its disk, then run again.",
    }
}
