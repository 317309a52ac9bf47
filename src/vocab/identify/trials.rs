//! Tries pre-tokenizer names on one vocabulary, and counts the probes that each splits otherwise.

use super::rules::{NO_RULE, count_approximated, eligible_rules};
use crate::error::Result;
use crate::tokenizer::{self, PreTokenizer, Support, Tokenizer, Vocabulary};
use crate::vocab::compare::{
    AS_PROMPT, Cause, Comparison, Difference, Sample, is_mostly_right, is_rare,
};
use crate::vocab::encoder::{Kind, catching};
use crate::vocab::identity::Evidence;
use crate::vocab::lists::vocabulary_keys;
use crate::vocab::probes;
use crate::vocab::source::SourceTokenizer;

#[derive(Clone, Copy)]
pub struct Trial {
    pub rule: &'static PreTokenizer,
    pub evidence: Evidence,
    pub misses: usize,
}

pub struct Trials<'a> {
    source: &'a SourceTokenizer,
    kind: Kind,
    samples: &'a [Sample],
    vocabulary: Vocabulary,
    /// The first that has the fewest misses.
    pub best: Option<Trial>,
}

impl<'a> Trials<'a> {
    pub fn new(source: &'a SourceTokenizer, kind: Kind) -> Result<Self> {
        let keys = vocabulary_keys(source, kind, NO_RULE, source.encoder.token_count);
        Ok(Self {
            source,
            kind,
            samples: source.samples()?,
            vocabulary: Vocabulary::load(&keys)
                .map_err(|error| error.about(&source.encoder.file))?,
            best: None,
        })
    }

    fn runtime(&self, rule: &PreTokenizer) -> Result<Box<dyn Tokenizer>> {
        (self.vocabulary.with_pre_tokenizer(&rule.name))
            .and_then(Vocabulary::into_tokenizer)
            .map_err(|error| error.about(&self.source.encoder.file))
    }

    fn misses(&self, runtime: &dyn Tokenizer) -> impl Iterator<Item = Difference> {
        let source = &self.source.encoder;
        (self.samples.iter())
            .filter_map(move |sample| Comparison { source, runtime }.difference(sample))
            .filter(|difference| difference.cause == Cause::Splitting)
    }

    pub fn run(&mut self, rule: &'static PreTokenizer, evidence: Evidence) -> Result<()> {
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

    pub fn is_mostly_right(&self, trial: &Trial) -> bool {
        is_mostly_right(trial.misses, self.samples.len())
    }

    /// Whether the source follows `rule`, but for rare texts and those that llama.cpp approximates.
    pub fn is_nearly(&self, rule: &PreTokenizer) -> Result<bool> {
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
    pub fn older_equal(&self, rule: &'static PreTokenizer) -> Result<&'static PreTokenizer> {
        let is_recent = |rule: &PreTokenizer| rule.support == Support::Recent;
        let older = eligible_rules(self.kind)
            .find(|older| !is_recent(older) && older.source_regexes() == rule.source_regexes());
        let Some(older) = older.filter(|_| is_recent(rule)) else {
            return Ok(rule);
        };
        let (old, new) = (self.runtime(older)?, self.runtime(rule)?);
        let agree = |text: &str| old.encode(text, AS_PROMPT) == new.encode(text, AS_PROMPT);
        let is_equal = self.samples.iter().all(|sample| agree(&sample.text))
            && probes::token_texts(self.source.encoder.kind, &self.source.tokens)
                .all(|(id, text)| old.encode(&text, AS_PROMPT) == Ok(vec![id]) || agree(&text));
        Ok(if is_equal { older } else { rule })
    }

    /// The misses of the same tokens as SentencePiece, which joins by score and has no split rule.
    pub fn misses_with_scores(&self) -> Result<usize> {
        let source = self.source;
        let keys = vocabulary_keys(
            source,
            Kind::SentencePiece,
            NO_RULE,
            source.encoder.token_count,
        );
        let runtime = tokenizer::load(&keys).map_err(|error| error.about(&source.encoder.file))?;
        Ok(self.misses(&*runtime).count())
    }

    /// A text that `rule` splits otherwise than the source, with both tokenizations.
    pub fn example(&self, rule: &PreTokenizer) -> Result<Option<String>> {
        let (source, runtime) = (&self.source.encoder, &*self.runtime(rule)?);
        let miss = self.misses(runtime).next();
        Ok(miss.map(|miss| Comparison { source, runtime }.show(&miss)))
    }
}
