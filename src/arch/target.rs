//! The target of a draft: the model whose hidden states it reads and whose vocabulary it uses.

use std::collections::BTreeMap;

use minijinja::value::Serde;

use super::schema::Architecture;
use super::scope::Scope;
use super::value::whole_number;
use super::{Converter, Library, Request};
use crate::error::{Error, Result};
use crate::report::Silent;
use crate::source::{Config, Repository};

/// What a draft's file may ask of `target`.
const SIZES: [&str; 3] = ["vocab_size", "hidden_size", "num_hidden_layers"];

#[derive(Clone)]
pub struct Target {
    /// In the order of `SIZES`.
    sizes: Vec<u64>,
    pre_tokenizer: Option<String>,
}

impl Target {
    /// Its own architecture file supplies what its config leaves to defaults.
    pub fn read(library: &Library, repository: &dyn Repository) -> Result<Self> {
        let request = Request {
            vocab_only: true,
            ..Request::default()
        };
        let config = Config::read(repository)?;
        let model = Converter::new(library, repository, &config, &request, &Silent)?;
        let size = |name: &&str| whole_number(&model.scope.evaluate(name)?);
        let sizes = SIZES.iter().map(size).collect::<Result<_, _>>();
        Ok(Self {
            sizes: sizes.map_err(|failure| model.bad_config(failure))?,
            pre_tokenizer: model.pre_tokenizer(),
        })
    }

    pub fn vocabulary_size(&self) -> u64 {
        self.sizes[0]
    }
}

/// Gives a draft's file its target. Refuses a draft without one, and any other model with one.
pub(super) fn introduce(
    target: Option<&Target>,
    file: &mut Architecture,
    scope: &mut Scope,
    repository: &dyn Repository,
) -> Result<()> {
    let (cause, remedy) = match (target, file.needs_target) {
        (None, false) => return Ok(()),
        (Some(target), true) => {
            let sizes = BTreeMap::from_iter(SIZES.into_iter().zip(&target.sizes));
            scope.set("target", Serde(sizes));
            file.pre_tokenizer.clone_from(&target.pre_tokenizer);
            return Ok(());
        }
        (None, true) => (
            "it is a draft, which takes its tokenizer and some sizes from its target model",
            "Name the model that it was trained for with --target-model-dir. Its weights are not \
             needed.",
        ),
        (Some(_), false) => (
            "it has a tokenizer of its own, and takes nothing from a target model",
            "Leave out --target-model-dir.",
        ),
    };
    Err(Error::invalid(repository.label(), cause, remedy))
}
