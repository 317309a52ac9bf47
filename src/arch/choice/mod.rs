//! Chooses the architecture file for a model, from its class, its type and its tensors' names.

mod unknown;

use std::cell::LazyCell;
use std::cmp::Ordering;

use super::library::{Entry, Library};
use super::resemblance::mismatches;
use super::schema::Architecture;
use super::scope::Scope;
use crate::error::Result;
use crate::report::Reporter;
use crate::source::Config;
use crate::source::save::class::{
    Class, Head, MEDIA_PARTS, TEXT_MODEL_PREFIX, contained_text_type,
};

/// Reads the names only when they are needed, since on the Hub that takes requests.
type TensorNames<'a> = &'a dyn Fn() -> Option<Vec<String>>;

/// The file, with all that it inherits, and the model's settings as that file should see them.
pub fn choose(
    library: &Library,
    config: &Config,
    scope: Scope,
    tensor_names: TensorNames,
    reporter: &dyn Reporter,
) -> Result<(Architecture, Scope)> {
    let mut chooser = Chooser {
        library,
        config,
        class: Class::parse(config.class().unwrap_or_default()),
        scope,
        tensor_names: LazyCell::new(tensor_names),
        reporter,
    };
    chooser.scope.set("has_score_head", false);
    let file = chooser.file()?;
    Ok((file, chooser.scope))
}

struct Chooser<'a> {
    library: &'a Library,
    config: &'a Config,
    /// Its name is empty if the config gives none.
    class: Class<'a>,
    scope: Scope,
    tensor_names: LazyCell<Option<Vec<String>>, TensorNames<'a>>,
    reporter: &'a dyn Reporter,
}

impl<'a> Chooser<'a> {
    fn file(&mut self) -> Result<Architecture> {
        let config = self.config;
        let outer_type = config.outer_type.as_deref();
        // A user's file may be for the text model of a class that is unknown here.
        let by_text_class = self.listing(config.text_class.as_deref())?;
        if let Some(entry) = by_text_class.filter(|entry| !entry.is_built_in()) {
            return entry.resolve();
        }
        let listed = (self.listing(config.class())?).or(self.listing(Some(self.class.name))?);
        let is_container = outer_type.and_then(contained_text_type).is_some();
        if let Some(entry) = listed.filter(|entry| !(is_container && entry.is_built_in())) {
            return self.unless_type_fits_better(entry);
        }
        let own_type = outer_type.or(config.model_type());
        if self.of_type(own_type).next().is_some() {
            return self.by_type(own_type);
        }
        match outer_type {
            Some(outer_type) => self.text_model_of(outer_type, by_text_class),
            None => Err(self.unknown()),
        }
    }

    /// The first file that lists `class`. One that also lists the model's type comes first.
    fn listing(&self, class: Option<&str>) -> Result<Option<Entry<'a>>> {
        let lists = |classes: &[String]| classes.iter().any(|listed| Some(&**listed) == class);
        let exact = (self.of_type(self.config.model_type()))
            .filter(|entry| lists(&entry.file().classes) || lists(&entry.file().borrowed_classes));
        let by_class = (self.library.entries()).filter(|entry| lists(&entry.file().classes));
        self.first_that_applies(exact.chain(by_class))
    }

    fn of_type(&self, model_type: Option<&'a str>) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let lists = move |listed: &String| Some(&**listed) == model_type;
        (self.library.entries()).filter(move |entry| entry.file().model_types.iter().any(lists))
    }

    fn first_that_applies(
        &self,
        entries: impl Iterator<Item = Entry<'a>>,
    ) -> Result<Option<Entry<'a>>> {
        for entry in entries {
            let file = entry.file();
            let holds = self.scope.holds(file.when.as_ref());
            if holds.map_err(|failure| file.bad_setting(&self.config.label, failure))? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// When the class and the type name different families, transformers goes by the type.
    fn unless_type_fits_better(&mut self, by_class: Entry<'a>) -> Result<Architecture> {
        let (file, model_type) = (by_class.resolve()?, self.config.model_type());
        let agrees = file.model_types.is_empty()
            || file.model_types.iter().any(|t| Some(&**t) == model_type);
        let class_decides = !by_class.is_built_in()
            || self.config.outer_type.is_some()
            || self.config.has_own_code_for(self.class.name);
        if agrees || class_decides {
            return Ok(file);
        }
        let Some(by_type) = self.first_that_applies(self.of_type(model_type))? else {
            return Ok(file);
        };
        let Some(names) = self.tensor_names.as_deref() else {
            return Ok(file);
        };
        let rival = by_type.resolve()?;
        let type_fits_better = match mismatches(&rival, names).cmp(&mismatches(&file, names)) {
            // Llama and Mistral, which run alike, are often given each other's name.
            Ordering::Equal => rival.architecture != file.architecture,
            order => order.is_lt(),
        };
        if !type_fits_better {
            return Ok(file);
        }
        let Some(entry) = self.with_head(by_type)? else {
            return Ok(file);
        };
        self.reporter.warn(&format!(
            "{}: the class {} does not belong to the model_type {}; going by the type, as transformers does",
            self.config.label,
            self.class.name,
            model_type.unwrap_or_default()
        ));
        entry.resolve()
    }

    /// For a class that no file lists, if it is a form of the class of its type's family.
    fn by_type(&mut self, model_type: Option<&'a str>) -> Result<Architecture> {
        let class = &self.class;
        let related = |is_related: &dyn Fn(&Class) -> bool| {
            let is_family = |entry: &Entry| {
                let mut classes =
                    (entry.file().classes.iter()).chain(&entry.file().borrowed_classes);
                class.name.is_empty() || classes.any(|name| is_related(&Class::parse(name)))
            };
            self.first_that_applies(self.of_type(model_type).filter(is_family))
        };
        let same = related(&|other| class.is_form_of(other))?.filter(|_| !class.has_suffix());
        let family = match same {
            None if !self.config.has_own_code_for(class.name) => {
                related(&|other| class.is_form_of(other) || class.is_named_after(other))?
            }
            same => same,
        };
        let Some(family) = family else {
            return Err(self.unknown());
        };
        let entry = self.with_head(family)?.ok_or_else(|| self.unknown_head())?;
        if same.is_none() {
            self.reporter.warn(&format!(
                "{}: the class {} is unknown; converting it by its model_type, {}, as transformers \
                 loads it. Anything that the class computes differently is lost",
                self.config.label,
                self.class.name,
                model_type.unwrap_or_default()
            ));
        }
        entry.resolve()
    }

    /// The file of `family` for the class's head, unless llama.cpp has no such head.
    fn with_head(&mut self, family: Entry<'a>) -> Result<Option<Entry<'a>>> {
        let (head, classes) = (self.class.head(), &family.file().classes);
        // A multimodal class may hold another family's text model, and then another file lists it.
        let usual = classes.first().filter(|_| self.config.outer_type.is_some());
        let usual = self.listing(usual.map(String::as_str))?.unwrap_or(family);
        if head == Head::Usual {
            return Ok(Some(usual));
        }
        for name in classes {
            let listed = Class::parse(name);
            let stem = listed.name.strip_suffix(listed.ending).unwrap_or_default();
            let name = format!("{stem}{}", self.class.ending);
            if let Some(entry) = self.listing(Some(&name))? {
                self.scope.set("architectures", vec![name]);
                return Ok(Some(entry));
            }
        }
        self.scope.set("has_score_head", head == Head::Classifier);
        Ok((head == Head::Classifier).then_some(usual))
    }

    /// The file for the text model inside a multimodal one that has no file of its own.
    fn text_model_of(
        &mut self,
        outer_type: &'a str,
        by_text_class: Option<Entry<'a>>,
    ) -> Result<Architecture> {
        let default_type = contained_text_type(outer_type);
        let stated_type = self.config.model_type().filter(|own| *own != outer_type);
        let by_type = self.first_that_applies(self.of_type(stated_type.or(default_type)))?;
        let family = by_type.or(by_text_class).ok_or_else(|| self.unknown())?;
        let entry = self.with_head(family)?.ok_or_else(|| self.unknown_head())?;
        let mut file = entry.resolve()?;
        for part in MEDIA_PARTS {
            file.drop.entry((*part).into()).or_default();
        }
        file.base_prefix.get_or_insert(TEXT_MODEL_PREFIX.into());
        let is_text_only = self.scope.get("is_text_only") == Some(&true.into());
        match default_type {
            Some(_) if !is_text_only => {}
            Some(_) => (self.reporter)
                .note("converting the text model; the parts for images and sound are left out"),
            None => self.reporter.warn(&format!(
                "{}: the model_type {outer_type} is unknown; converting only its text model, by \
                 the rules of {}. Anything that the outer model computes differently is lost",
                self.config.label, file.label
            )),
        }
        Ok(file)
    }
}
