//! The error that leaves the crate.

use std::{fmt, io};

use crate::error::Error as Inner;

/// Why a call failed. No unfinished file is left behind, and earlier files are intact.
///
/// Its text names what is at fault, the cause and the way out, on two or more lines. The text is
/// for people, and may change. It can quote a model's files, control characters included.
#[derive(Debug)]
pub struct Error(pub(super) Inner);

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused an operation on a file.
    Io(io::ErrorKind),
    /// An argument, a model or the Hub's answer cannot be used, or the result failed a check.
    Refused,
}

impl Error {
    /// The sort of this error.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Inner::Io { source, .. } => ErrorKind::Io(source.kind()),
            Inner::Invalid { .. } | Inner::Several(_) | Inner::Interrupted => ErrorKind::Refused,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Error {}
