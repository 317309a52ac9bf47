//! Finds the pre-tokenizer name under which llama.cpp gives the source's ids.

use serde_json::Value;
use tokenizers::pre_tokenizers::split::{self, SplitPattern};
use tokenizers::{
    ModelWrapper, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer as _,
    SplitDelimiterBehavior,
};

use super::compare::{AS_PROMPT, Cause, Comparison, Difference, Sample};
use super::panics::catching;
use super::probes;
use super::source::{Kind, SourceTokenizer};
use super::table::Table;
use super::tokens::vocabulary_keys;
use crate::error::{Error, Result};
use crate::loader::tokenizer::{self, Flag, PreTokenizer, Split, Support, Tokenizer, Vocabulary};

/// What files carry when their kind has no split rule. It is never a guess at one.
const NO_RULE: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// The kind has no split rule to choose.
    NotNeeded,
    Hash,
    /// The table names a rule that the loader cannot try.
    HashAlone,
    Structure,
    Ids,
    Architecture,
    Forced,
}

/// How a source is to be written.
#[derive(Clone, Debug)]
pub struct Identity {
    pub kind: Kind,
    pub name: String,
    pub evidence: Evidence,
    /// The probes that llama.cpp splits otherwise under this name, if it was tried.
    misses: usize,
}

impl Identity {
    fn new(kind: Kind, name: &str, evidence: Evidence) -> Self {
        let name = name.to_owned();
        Self {
            kind,
            name,
            evidence,
            misses: 0,
        }
    }

    /// What to tell the user.
    pub fn note(&self) -> Option<String> {
        let how = match self.evidence {
            Evidence::NotNeeded => return None,
            Evidence::Hash if self.misses > 0 => "found by its hash, but some ids differ",
            Evidence::Structure if self.misses > 0 => "found by its structure, but some ids differ",
            Evidence::Hash => "found by its hash and confirmed by comparing ids",
            Evidence::HashAlone => "found by its hash; its ids cannot be predicted here",
            Evidence::Structure => "found by its structure and confirmed by comparing ids",
            Evidence::Ids => "found by trying known names for one that gives the source's ids",
            Evidence::Architecture => "which this architecture uses",
            Evidence::Forced if self.kind.has_merges() => "given with --pre",
            Evidence::Forced => "given with --pre; runtimes ignore it for this kind of tokenizer",
        };
        Some(format!("pre-tokenizer `{}`, {how}", self.name))
    }
}

/// A rule that llama.cpp only approximates still gets most strings right.
pub fn is_mostly_right(differing: usize, compared: usize) -> bool {
    differing * 2 <= compared
}

/// Where converters, or two spellings of a rule, may fairly differ, they do so this seldom.
pub fn is_rare(differing: usize, compared: usize) -> bool {
    differing * 20 <= compared
}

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
        let row = (self.fingerprints()?.iter()).find_map(|hash| table.find(hash));
        Ok(row.map(|row| row.name.clone()))
    }
}

/// Whether llama.cpp has the name, or the user's table says that a newer one does.
pub fn is_known_name(name: &str) -> Result<bool> {
    Ok(PreTokenizer::named(name).is_some() || Table::load()?.rows.iter().any(|r| r.name == name))
}

pub fn force(source: &SourceTokenizer, name: &str) -> Result<Identity> {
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
        Kind::SentencePieceBpe if name == NO_RULE => {
            Identity::new(Kind::SentencePiece, name, Evidence::NotNeeded)
        }
        _ => Identity::new(kind_under(source, name), name, Evidence::Forced),
    })
}

/// `None` if the model has another kind of tokenizer than its family.
pub fn by_architecture(source: &SourceTokenizer, name: &str) -> Option<Identity> {
    let kind = kind_under(source, name);
    (kind == Kind::SentencePieceBpe).then(|| Identity::new(kind, name, Evidence::Architecture))
}

/// A SentencePiece vocabulary is written with merges if the name is one for such merges.
fn kind_under(source: &SourceTokenizer, name: &str) -> Kind {
    let is_raw_text = PreTokenizer::named(name).is_some_and(|rule| rule.has(Flag::RawText));
    match source.kind {
        Kind::SentencePiece if is_raw_text && !source.merges.ids.is_empty() => {
            Kind::SentencePieceBpe
        }
        kind => kind,
    }
}

fn identify(source: &SourceTokenizer) -> Result<Identity> {
    let listed = source.listed_name()?;
    let kind = kind_under(source, listed.as_deref().unwrap_or(NO_RULE));
    if !kind.has_merges() {
        // llama.cpp's converter writes the table's name for WordPiece, though nothing reads it.
        let name = listed.as_deref().filter(|_| kind == Kind::WordPiece);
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

    let mut trials = Trials::new(source, kind)?;
    let by_structure = by_structure(source, kind);
    // The hash is of one text, so it is blind to a step that leaves that text alone.
    let by_hash = match by_hash {
        Some(rule) if by_structure.map(regexes_of) != Some(regexes_of(rule)) => {
            trials.is_nearly(rule)?.then_some(rule)
        }
        rule => rule,
    };
    let claims = [
        (by_hash, Evidence::Hash),
        (by_structure, Evidence::Structure),
    ];
    let claims = claims
        .into_iter()
        .filter_map(|(rule, how)| Some((rule?, how)));
    for (rule, evidence) in claims {
        trials.run(rule, evidence)?;
    }
    // With the source's own regexes, what still differs is llama.cpp's approximation of them.
    // Another name could do better only by the luck of the samples.
    let claimed = trials
        .best
        .clone()
        .filter(|best| is_mostly_right(best.misses, trials.samples.len()));
    if claimed.is_none() || by_structure.is_none() {
        for rule in distinct_rules(kind) {
            trials.run(rule, Evidence::Ids)?;
        }
    }
    let best = trials
        .best
        .clone()
        .expect("each kind with merges has a rule");
    let chosen = Some(best.clone())
        .filter(|best| best.misses == 0)
        .or(claimed);

    // Scores need no split rule, so they serve where every name would cut a token in two.
    if kind == Kind::SentencePieceBpe && best.misses > 0 && best.evidence != Evidence::Hash {
        let keys = vocabulary_keys(source, Kind::SentencePiece, NO_RULE, source.token_count);
        let runtime = tokenizer::load(&keys).map_err(|error| error.about(&source.file))?;
        if chosen.is_none() || trials.misses(&*runtime).count() < best.misses {
            return Ok(Identity::new(
                Kind::SentencePiece,
                NO_RULE,
                Evidence::NotNeeded,
            ));
        }
    }
    match chosen {
        Some(trial) => {
            let rule = match trial.evidence {
                Evidence::Structure => trials.older_equal(trial.rule, kind)?,
                _ => trial.rule,
            };
            Ok(Identity {
                misses: trial.misses,
                ..Identity::new(kind, &rule.name, trial.evidence)
            })
        }
        None => Err(trials.refusal(best.rule)?),
    }
}

#[derive(Clone)]
struct Trial {
    rule: &'static PreTokenizer,
    evidence: Evidence,
    misses: usize,
}

/// Tries names on one vocabulary, and keeps the first that has the fewest misses.
struct Trials<'a> {
    source: &'a SourceTokenizer,
    samples: &'a [Sample],
    vocabulary: Vocabulary,
    best: Option<Trial>,
}

impl<'a> Trials<'a> {
    fn new(source: &'a SourceTokenizer, kind: Kind) -> Result<Self> {
        let keys = vocabulary_keys(source, kind, NO_RULE, source.token_count);
        Ok(Self {
            source,
            samples: source.samples()?,
            vocabulary: Vocabulary::load(&keys).map_err(|error| error.about(&source.file))?,
            best: None,
        })
    }

    fn runtime(&self, rule: &PreTokenizer) -> Result<Box<dyn Tokenizer>> {
        (self.vocabulary.with_pre_tokenizer(&rule.name))
            .and_then(Vocabulary::into_tokenizer)
            .map_err(|error| error.about(&self.source.file))
    }

    fn misses(&self, runtime: &dyn Tokenizer) -> impl Iterator<Item = Difference> {
        let source = self.source;
        (self.samples.iter())
            .filter_map(move |sample| Comparison { source, runtime }.difference(sample))
            .filter(|difference| difference.cause == Cause::Splitting)
    }

    fn run(&mut self, rule: &'static PreTokenizer, evidence: Evidence) -> Result<()> {
        let to_beat = self.best.as_ref().map_or(usize::MAX, |best| best.misses);
        if to_beat > 0 {
            let misses = self.misses(&*self.runtime(rule)?).take(to_beat).count();
            if misses < to_beat {
                self.best = Some(Trial {
                    rule,
                    evidence,
                    misses,
                });
            }
        }
        Ok(())
    }

    /// Whether the source follows `rule`, but for rare texts and those that llama.cpp approximates.
    fn is_nearly(&self, rule: &PreTokenizer) -> Result<bool> {
        let misses = Vec::from_iter(self.misses(&*self.runtime(rule)?));
        if is_rare(misses.len(), self.samples.len()) {
            return Ok(true);
        }
        let texts = misses.iter().map(|miss| miss.sample.text.as_str());
        let approximated = catching(|| count_approximated(rule, texts)).unwrap_or(0);
        Ok(is_rare(misses.len() - approximated, self.samples.len()))
    }

    /// A name with the same regexes that older runtimes load, if it gives the same ids, or else
    /// `rule`. Such names differ on single tokens that no merge leads to, so every token is tried.
    fn older_equal(
        &self,
        rule: &'static PreTokenizer,
        kind: Kind,
    ) -> Result<&'static PreTokenizer> {
        let is_recent = |rule: &PreTokenizer| rule.support == Support::Recent;
        let older = eligible_rules(kind)
            .find(|older| !is_recent(older) && regexes_of(older) == regexes_of(rule));
        let Some(older) = older.filter(|_| is_recent(rule)) else {
            return Ok(rule);
        };
        let (old, new) = (self.runtime(older)?, self.runtime(rule)?);
        let agree = |text: &str| old.encode(text, AS_PROMPT) == new.encode(text, AS_PROMPT);
        let is_equal = self.samples.iter().all(|sample| agree(&sample.text))
            && probes::token_texts(self.source)
                .all(|(id, text)| old.encode(&text, AS_PROMPT) == Ok(vec![id]) || agree(&text));
        Ok(if is_equal { older } else { rule })
    }

    fn refusal(&self, nearest: &PreTokenizer) -> Result<Error> {
        let (source, runtime) = (self.source, &*self.runtime(nearest)?);
        let example = self.misses(runtime).next();
        let example = example.map(|miss| Comparison { source, runtime }.show(&miss));
        let steps =
            source
                .pre_tokenizer
                .iter()
                .map(|step| match step["pattern"]["Regex"].as_str() {
                    Some(regex) => format!("\n    regex:     {regex}"),
                    None => format!("\n    step:      {step}"),
                });
        let listed = source.listed_name()?;
        let listed = listed.map(|name| format!(", listed as `{name}`, which splits otherwise"));
        Ok(Error::invalid(
            &source.file,
            format!(
                "llama.cpp has no pre-tokenizer that splits text as this one does{}\n    \
                 hash:      {}{}\n  The nearest is `{}`, which differs here:{}",
                steps.collect::<String>(),
                source.fingerprint()?,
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
}

/// How many of `texts` llama.cpp cuts otherwise than the regexes that `rule` stands for.
fn count_approximated<'a>(
    rule: &PreTokenizer,
    texts: impl Iterator<Item = &'a str>,
) -> tokenizers::Result<usize> {
    let isolate = |regex: &str| {
        let pattern = SplitPattern::Regex(regex.to_owned());
        split::Split::new(pattern, SplitDelimiterBehavior::Isolated, false)
    };
    let steps = regexes_of(rule).into_iter().map(isolate);
    let steps = steps.collect::<tokenizers::Result<Vec<_>>>()?;
    let mut count = 0;
    for text in texts {
        let mut words = PreTokenizedString::from(text);
        for step in &steps {
            step.pre_tokenize(&mut words)?;
        }
        let words = words.get_splits(OffsetReferential::Original, OffsetType::None);
        let exact = Vec::from_iter(words.into_iter().map(|(word, ..)| word));
        count += usize::from(rule.split(text) != Ok(exact));
    }
    Ok(count)
}

/// The names that may be chosen without a hash, oldest first.
fn eligible_rules(kind: Kind) -> impl Iterator<Item = &'static PreTokenizer> {
    PreTokenizer::all().filter(move |rule| {
        rule.is_modelled()
            && rule.name != NO_RULE
            && rule.has(Flag::RawText) == (kind == Kind::SentencePieceBpe)
            && !rule.has(Flag::ForceBos)
    })
}

/// The oldest name for each behaviour.
fn distinct_rules(kind: Kind) -> Vec<&'static PreTokenizer> {
    let behaviour = |rule: &PreTokenizer| (regexes_of(rule), rule.has(Flag::IgnoreMerges));
    let mut seen = std::collections::HashSet::new();
    let rules = eligible_rules(kind).filter(|rule| seen.insert(behaviour(rule)));
    rules.collect()
}

fn regexes_of(rule: &PreTokenizer) -> Vec<&'static str> {
    rule.splits().map(Split::source_regex).collect()
}

/// The oldest name that stands for the source's own steps.
fn by_structure(source: &SourceTokenizer, kind: Kind) -> Option<&'static PreTokenizer> {
    let steps: Option<Vec<_>> = source.pre_tokenizer.iter().map(step_regex).collect();
    let regexes: Vec<&str> = steps?.into_iter().flatten().collect();
    let model = source.engine.get_model();
    let ignores_merges = matches!(model, ModelWrapper::BPE(bpe) if bpe.ignore_merges);
    // Names for raw text cut only at line ends, which their sources do not spell out.
    let fits = |rule: &&PreTokenizer| {
        regexes_of(rule) == regexes || (rule.has(Flag::RawText) && regexes.is_empty())
    };
    let rules = eligible_rules(kind).filter(fits);
    rules.min_by_key(|rule| rule.has(Flag::IgnoreMerges) != ignores_merges)
}

/// The regex whose matches a step isolates. `Some(None)` if it cuts nothing that merges could
/// join, and `None` if it has no such regex.
fn step_regex(step: &Value) -> Option<Option<&str>> {
    let gpt2 = || {
        PreTokenizer::named("gpt-2")?
            .splits()
            .next()
            .map(Split::source_regex)
    };
    let keeps_matches =
        step["behavior"] == "Isolated" || (step["behavior"] == "Removed" && step["invert"] == true);
    match step["type"].as_str()? {
        "ByteLevel" if step["use_regex"] == false => Some(None),
        "ByteLevel" => Some(gpt2()),
        "Digits" if step["individual_digits"] == true => Some(Some(r"\p{N}")),
        "Digits" => Some(Some(r"\p{N}+")),
        "Metaspace" => Some(None),
        // Left over in tokenizers whose normalizer has already replaced every space.
        "Split" if step["pattern"]["String"] == " " => Some(None),
        "Split" if keeps_matches => step["pattern"]["Regex"].as_str().map(Some),
        _ => None,
    }
}
