//! Built-in files are parsed when they are first needed, since a run uses few of the hundreds.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use super::schema::Architecture;
use crate::error::Result;

type Parse = Box<dyn FnOnce() -> Architecture + Send>;

#[derive(Clone)]
pub struct Deferred(Arc<LazyLock<Architecture, Parse>>);

impl Deferred {
    pub fn built_in(parse: impl FnOnce() -> Result<Architecture> + Send + 'static) -> Self {
        let parse = || parse().expect("the built-in files are valid");
        Self(Arc::new(LazyLock::new(Box::new(parse))))
    }

    /// A user's file is parsed at once, so that its mistakes are reported.
    pub fn parsed(file: Architecture) -> Self {
        Self::built_in(|| Ok(file))
    }
}

impl Deref for Deferred {
    type Target = Architecture;

    fn deref(&self) -> &Architecture {
        &self.0
    }
}
