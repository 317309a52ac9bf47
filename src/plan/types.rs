//! Chooses each tensor's type: from the user's options, then the preset, then what fits.

use std::collections::HashMap;

use fancy_regex::Regex;

use super::conditions::{Place, Traits};
use super::preset::Preset;
use crate::arch::OUTPUT;
use crate::error::abridged;
use crate::model::{Model, ModelTensor, Role, fixed_projector_type, is_quantizable, split_layer};
use crate::quant::TensorType::{self, *};
use crate::report::Reporter;

/// The options that overrule a preset, the strongest first.
#[derive(Default)]
pub struct TypeOptions {
    pub leave_output: bool,
    pub embedding_type: Option<TensorType>,
    pub output_type: Option<TensorType>,
    /// The first pattern found in a name decides.
    pub patterns: Vec<(Regex, TensorType)>,
    /// The types of another file's tensors.
    pub like: HashMap<String, TensorType>,
    /// Give Q8_0 to the weights that are decoded from 8-bit floats.
    pub fp8_as_q8: bool,
    /// Leave out the preset's rules.
    pub pure: bool,
}

pub struct Choice {
    pub ty: TensorType,
    /// Whether its rows forced another type than the one asked for.
    pub fell_back: bool,
}

/// One choice for each of the model's tensors. Their order matters: rules count along it.
pub fn choose(
    model: &Model,
    traits: &Traits,
    preset: &Preset,
    options: &TypeOptions,
) -> Vec<Choice> {
    let names = model.tensors.iter().map(|tensor| tensor.name.as_str());
    let roles = names.filter(|name| !model.is_added_mtp(name)).map(Role::of);
    let mut chooser = Chooser {
        traits,
        preset,
        options,
        is_tied: is_tied(model),
        value_count: roles.filter(|&role| role == Role::AttnV).count() as u64,
        seen: HashMap::new(),
    };
    let is_projector = model.metadata.is_projector();
    let choices = model.tensors.iter().map(|tensor| {
        let is_fixed =
            is_projector && fixed_projector_type(&tensor.name, tensor.data.shape()).is_some();
        let chosen = (!is_fixed).then(|| chooser.wanted_type(tensor));
        let wanted = chosen.flatten().unwrap_or(tensor.own_type);
        let ty = fitting_type(wanted, tensor.data.row_len());
        let fell_back = ty != wanted;
        Choice { ty, fell_back }
    });
    choices.collect()
}

pub fn open_types(model: &Model, options: &TypeOptions) -> Vec<bool> {
    let is_tied = is_tied(model);
    let is_open = |tensor: &ModelTensor| {
        options.may_change(tensor)
            && !tensor.is_packed()
            && options.stated_type(tensor, is_tied).is_none()
    };
    model.tensors.iter().map(is_open).collect()
}

fn is_tied(model: &Model) -> bool {
    model.tensors.iter().all(|tensor| tensor.name != OUTPUT)
}

fn is_fp8(tensor: &ModelTensor) -> bool {
    tensor.data.origin().is_some_and(|stored| stored.is_fp8)
}

impl TypeOptions {
    fn may_change(&self, ModelTensor { name, data, .. }: &ModelTensor) -> bool {
        is_quantizable(name, data.shape()) && !(self.leave_output && name == OUTPUT)
    }

    fn stated_type(&self, tensor: &ModelTensor, is_tied: bool) -> Option<TensorType> {
        let (name, role) = (tensor.name.as_str(), Role::of(&tensor.name));
        let by_role = match role {
            Role::TokenEmbd => self.embedding_type,
            Role::Output => self.output_type,
            _ => None,
        };
        let matches = |(pattern, _): &&(Regex, _)| pattern.is_match(name).unwrap_or(false);
        let by_name = || self.patterns.iter().find(matches).map(|&(_, ty)| ty);
        let as_head = self
            .output_type
            .filter(|_| is_tied && role == Role::TokenEmbd);
        let as_published = (self.fp8_as_q8 && is_fp8(tensor)).then_some(Q8_0);
        let by_option = by_role.or_else(by_name).or(self.like.get(name).copied());
        by_option.or(as_head).or(as_published)
    }
}

/// A mistyped pattern, or the wrong file for `--like`, would otherwise do nothing in silence.
pub fn report_idle_options(model: &Model, options: &TypeOptions, reporter: &dyn Reporter) {
    let quantizable = model
        .tensors
        .iter()
        .filter(|t| is_quantizable(&t.name, t.data.shape()));
    let names: Vec<&str> = quantizable.map(|tensor| tensor.name.as_str()).collect();
    for (pattern, _) in &options.patterns {
        if !names
            .iter()
            .any(|name| pattern.is_match(*name).unwrap_or(false))
        {
            reporter.warn(&format!(
                "the pattern `{pattern}` matches no tensor that can be quantized"
            ));
        }
    }
    if options.fp8_as_q8
        && !names.is_empty()
        && !model.metadata.is_projector()
        && !model.tensors.iter().any(is_fp8)
    {
        reporter.note("--fp8-as-q8 changes nothing, since no weights are in FP8");
    }
    let unlisted: Vec<_> = names
        .iter()
        .filter(|&&name| !options.like.contains_key(name))
        .collect();
    if !options.like.is_empty() && !unlisted.is_empty() {
        let unlisted = abridged(unlisted);
        reporter.warn(&format!(
            "the file given to --like lacks {unlisted}; the preset chooses their types"
        ));
    }
}

pub fn report_packed(model: &Model, choices: &[Choice], reporter: &dyn Reporter) {
    let tensors = model.tensors.iter().zip(choices);
    let mut kept = tensors.filter(|(tensor, c)| tensor.is_packed() && c.ty == tensor.own_type);
    if let Some((_, Choice { ty, .. })) = kept.next() {
        reporter.note(&format!(
            "{} tensors stay {ty}, as published, without loss; use --tensor-type to change them",
            1 + kept.count()
        ));
    }
}

pub fn report_recent_types(choices: &[Choice], reporter: &dyn Reporter) {
    if choices.iter().any(|choice| choice.ty == Q2_0) {
        reporter.warn(
            "the type Q2_0 needs a recent runtime: llama.cpp up to build 9222 (May 2026) refuses \
             the file",
        );
    }
}

struct Chooser<'a> {
    traits: &'a Traits,
    preset: &'a Preset,
    options: &'a TypeOptions,
    is_tied: bool,
    value_count: u64,
    /// The tensors of each role that the preset's rules have decided so far.
    seen: HashMap<Role, u64>,
}

impl Chooser<'_> {
    /// `None` leaves the tensor as it is.
    fn wanted_type(&mut self, tensor: &ModelTensor) -> Option<TensorType> {
        let (name, options) = (tensor.name.as_str(), self.options);
        let plain = self
            .preset
            .plain_type(options.pure || tensor.matrix_count() > 1);
        if !options.may_change(tensor) {
            return None;
        }
        let stated = options.stated_type(tensor, self.is_tied);
        if tensor.is_packed() {
            return stated;
        }
        // An embedding that also serves as the head needs the head's precision.
        let role = match Role::of(name) {
            Role::TokenEmbd if self.is_tied => Role::Output,
            role => role,
        };
        if stated.is_some() || options.pure {
            return stated.or(plain);
        }
        self.ruled_type(role, tensor).or(plain)
    }

    fn ruled_type(&mut self, role: Role, tensor: &ModelTensor) -> Option<TensorType> {
        let seen = self.seen.entry(role).or_default();
        let ordinal = std::mem::replace(seen, *seen + 1);
        let (depth, depths) = match split_layer(&tensor.name) {
            // Hybrid models have attention in only some layers.
            _ if role == Role::AttnV => (ordinal, self.value_count),
            // A layer of experts has several tensors of one role.
            Some((layer, _)) if self.traits.experts > 1 => (layer, self.traits.layers),
            _ => (ordinal, self.traits.layers),
        };
        let place = Place {
            model: self.traits,
            depth,
            depths,
            ordinal,
            is_misfit: !fits(self.preset.base()?, tensor.data.row_len()),
        };
        self.preset.ruled_type(role, &place)
    }
}

fn fits(ty: TensorType, row_len: u64) -> bool {
    row_len.is_multiple_of(ty.block_len() as u64)
}

/// Rows must be whole blocks. Otherwise a type with smaller blocks and at least the bits stands in.
fn fitting_type(wanted: TensorType, row_len: u64) -> TensorType {
    let stand_in = match wanted {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => IQ4_NL,
        Q2_K | Q3_K | TQ1_0 | TQ2_0 | Q1_0 | Q2_0 => Q4_0,
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        _ => F16,
    };
    [wanted, stand_in]
        .into_iter()
        .find(|&ty| fits(ty, row_len))
        .unwrap_or(F16)
}
