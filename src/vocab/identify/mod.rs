//! Finds the pre-tokenizer name under which llama.cpp gives the source's ids.

mod rules;
mod trials;

use super::encoder::{Encoder, Kind};
use super::fingerprint::{fingerprint, fingerprints};
use super::identity::{Evidence, Identity};
use super::source::SourceTokenizer;
use super::table::Table;
use crate::error::{Error, Result};
use crate::tokenizer::{Flag, PreTokenizer};
use rules::{NO_RULE, by_structure, distinct_rules};
use trials::{Trial, Trials};

impl SourceTokenizer {
    pub fn identity(&self) -> Result<&Identity> {
        if let Some(identity) = self.identity.get() {
            return Ok(identity);
        }
        let identity = identify(self)?;
        Ok(self.identity.get_or_init(|| identity))
    }

    /// The name that the table gives to this tokenizer's hash.
    pub fn listed_name(&self) -> Result<Option<String>> {
        let table = Table::load()?;
        let row = (fingerprints(&self.encoder)?.iter()).find_map(|hash| table.find(hash));
        Ok(row.map(|row| row.name.clone()))
    }
}

/// Whether llama.cpp has the name, or the user's table says that a newer one does.
pub fn is_known_name(name: &str) -> Result<bool> {
    Ok(PreTokenizer::named(name).is_some() || Table::load()?.has_name(name))
}

pub fn force(source: &Encoder, name: &str) -> Result<Identity> {
    if !is_known_name(name)? {
        let distance = |rule: &&PreTokenizer| strsim::levenshtein(name, &rule.name);
        let nearest = PreTokenizer::all().min_by_key(distance);
        return Err(Error::invalid(
            format!("--pre {name}"),
            "llama.cpp has no pre-tokenizer of this name, and would refuse the file",
            format!(
                "Did you mean `{}`? If a newer llama.cpp has it, list it first with \
                 `convert update-hashes --add NAME=SOURCE`.",
                nearest.map_or("", |rule| &rule.name)
            ),
        ));
    }
    Ok(match source.kind {
        Kind::SentencePieceBpe if name == NO_RULE => with_scores(),
        _ => Identity::new(kind_under(source, name), name, Evidence::Forced),
    })
}

/// `None` if the model has another kind of tokenizer than its family.
pub fn by_architecture(source: &Encoder, name: &str) -> Option<Identity> {
    let kind = kind_under(source, name);
    (kind == Kind::SentencePieceBpe).then(|| Identity::new(kind, name, Evidence::Architecture))
}

/// A SentencePiece vocabulary is written with merges if the name is one for such merges.
fn kind_under(source: &Encoder, name: &str) -> Kind {
    let is_raw_text = PreTokenizer::named(name).is_some_and(|rule| rule.has(Flag::RawText));
    match source.kind {
        Kind::SentencePiece if is_raw_text && !source.merges.ids.is_empty() => {
            Kind::SentencePieceBpe
        }
        kind => kind,
    }
}

fn with_scores() -> Identity {
    Identity::new(Kind::SentencePiece, NO_RULE, Evidence::NotNeeded)
}

fn identify(source: &SourceTokenizer) -> Result<Identity> {
    let listed = source.listed_name()?;
    let kind = kind_under(&source.encoder, listed.as_deref().unwrap_or(NO_RULE));
    if !kind.has_merges() {
        // llama.cpp's converter writes the table's name for WordPiece, though nothing reads it.
        let name = match kind {
            Kind::WordPiece => listed.as_deref(),
            Kind::WhitespaceBpe => Some("whitespace"),
            _ => None,
        };
        return Ok(Identity::new(
            kind,
            name.unwrap_or(NO_RULE),
            Evidence::NotNeeded,
        ));
    }
    let by_hash = listed.as_deref().and_then(PreTokenizer::named);
    if let Some(name) = listed.filter(|_| !by_hash.is_some_and(PreTokenizer::is_modelled)) {
        return Ok(Identity::new(kind, &name, Evidence::HashAlone));
    }
    by_trial(source, kind, by_hash)
}

fn by_trial(
    source: &SourceTokenizer,
    kind: Kind,
    by_hash: Option<&'static PreTokenizer>,
) -> Result<Identity> {
    let mut trials = Trials::new(source, kind)?;
    let by_structure = by_structure(&source.encoder, kind);
    let claimed = try_claims(&mut trials, by_hash, by_structure)?;
    // With the source's own regexes, what still differs is llama.cpp's approximation of them.
    // Another name could do better only by the luck of the samples.
    if claimed.is_none() || by_structure.is_none() {
        for rule in distinct_rules(kind) {
            trials.run(rule, Evidence::Ids)?;
        }
    }
    let best = trials.best.expect("each kind with merges has a rule");
    let chosen = Some(best).filter(|best| best.misses == 0).or(claimed);

    // Scores need no split rule, so they serve where every name would cut a token in two.
    if kind == Kind::SentencePieceBpe
        && best.misses > 0
        && best.evidence != Evidence::Hash
        && (trials.misses_with_scores()? < best.misses || chosen.is_none())
    {
        return Ok(with_scores());
    }
    let Some(trial) = chosen else {
        return Err(refusal(source, best.rule, trials.example(best.rule)?)?);
    };
    let rule = match trial.evidence {
        Evidence::Structure => trials.older_equal(trial.rule)?,
        _ => trial.rule,
    };
    Ok(Identity::new(kind, &rule.name, trial.evidence).with_misses(trial.misses))
}

/// The better of the two rules that have a claim of their own, if it is mostly right.
fn try_claims(
    trials: &mut Trials,
    by_hash: Option<&'static PreTokenizer>,
    by_structure: Option<&'static PreTokenizer>,
) -> Result<Option<Trial>> {
    // The hash is of one text, so it is blind to a step that leaves that text alone.
    if let Some(rule) = by_hash
        && (by_structure.map(PreTokenizer::source_regexes) == Some(rule.source_regexes())
            || trials.is_nearly(rule)?)
    {
        trials.run(rule, Evidence::Hash)?;
    }
    if let Some(rule) = by_structure {
        trials.run(rule, Evidence::Structure)?;
    }
    Ok(trials.best.filter(|best| trials.is_mostly_right(best)))
}

fn refusal(
    source: &SourceTokenizer,
    nearest: &PreTokenizer,
    example: Option<String>,
) -> Result<Error> {
    let steps = source.encoder.pre_tokenizer.iter();
    let steps = steps.map(|step| match step["pattern"]["Regex"].as_str() {
        Some(regex) => format!("\n    regex:     {regex}"),
        None => format!("\n    step:      {step}"),
    });
    let listed = source.listed_name()?;
    let listed = listed.map(|name| format!(", listed as `{name}`, which splits differently"));
    Ok(Error::invalid(
        &source.encoder.file,
        format!(
            "llama.cpp has no pre-tokenizer that splits text as this one does{}\n    \
             hash:      {}{}\n  The nearest is `{}`, which differs here:{}",
            steps.collect::<String>(),
            fingerprint(&source.encoder)?,
            listed.unwrap_or_default(),
            nearest.name,
            example.unwrap_or_default(),
        ),
        format!(
            "A GGUF file cannot carry its own rule, so llama.cpp must learn this one first. \
             To accept the differences, pass `--pre {} --no-verify`.",
            nearest.name
        ),
    ))
}
