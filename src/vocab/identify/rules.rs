//! What the known split rules have in common with each other, and with a source's own steps.

use std::collections::HashSet;

use serde_json::Value;
use tokenizers::pre_tokenizers::split::{self, SplitPattern};
use tokenizers::{
    ModelWrapper, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer as _,
    SplitDelimiterBehavior,
};

use crate::tokenizer::{Flag, PreTokenizer};
use crate::vocab::encoder::{Encoder, Kind};

/// What files carry when their kind has no split rule. It is never a guess at one.
pub const NO_RULE: &str = "default";

/// The names that may be chosen without a hash, oldest first.
pub fn eligible_rules(kind: Kind) -> impl Iterator<Item = &'static PreTokenizer> {
    PreTokenizer::all().filter(move |rule| {
        rule.is_modelled()
            && rule.name != NO_RULE
            && rule.has(Flag::RawText) == (kind == Kind::SentencePieceBpe)
            && !rule.has(Flag::ForceBos)
    })
}

/// The oldest name for each behaviour.
pub fn distinct_rules(kind: Kind) -> Vec<&'static PreTokenizer> {
    let behaviour = |rule: &PreTokenizer| (rule.source_regexes(), rule.has(Flag::IgnoreMerges));
    let mut seen = HashSet::new();
    let rules = eligible_rules(kind).filter(|rule| seen.insert(behaviour(rule)));
    rules.collect()
}

/// The oldest name that stands for the source's own steps.
pub fn by_structure(source: &Encoder, kind: Kind) -> Option<&'static PreTokenizer> {
    let steps: Option<Vec<_>> = source.pre_tokenizer.iter().map(step_regex).collect();
    let regexes: Vec<&str> = steps?.into_iter().flatten().collect();
    let model = source.engine.get_model();
    let ignores_merges = matches!(model, ModelWrapper::BPE(bpe) if bpe.ignore_merges);
    // Names for raw text cut only at line ends, which their sources do not spell out.
    let fits = |rule: &&PreTokenizer| {
        rule.source_regexes() == regexes || (rule.has(Flag::RawText) && regexes.is_empty())
    };
    let rules = eligible_rules(kind).filter(fits);
    rules.min_by_key(|rule| rule.has(Flag::IgnoreMerges) != ignores_merges)
}

/// The regex whose matches a step isolates. `Some(None)` if it cuts nothing that merges could
/// join, and `None` if it has no such regex.
fn step_regex(step: &Value) -> Option<Option<&str>> {
    let gpt2 = || PreTokenizer::named("gpt-2")?.source_regexes().pop();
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

/// How many of `texts` llama.cpp cuts otherwise than the regexes that `rule` stands for.
pub fn count_approximated<'a>(
    rule: &PreTokenizer,
    texts: impl Iterator<Item = &'a str>,
) -> tokenizers::Result<usize> {
    let isolate = |regex: &str| {
        let pattern = SplitPattern::Regex(regex.to_owned());
        split::Split::new(pattern, SplitDelimiterBehavior::Isolated, false)
    };
    let steps = rule.source_regexes().into_iter().map(isolate);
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
