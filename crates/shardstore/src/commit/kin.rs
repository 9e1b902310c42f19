//! What a draft's tensors may have been made from: its own earlier files, and likely revisions.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde_json::json;

use super::likely::{self, Form, Offer, REVISIONS_BEFORE_STEPS};
use super::source::Source;
use crate::history::Recent;
use crate::read::Reader;
use crate::storage::Storage;
use crate::{CommitOptions, Error, FileEntry, Result, Revision, RevisionRef, WeightSet};

pub(super) struct Kin {
    history: Recent,
    named_base: Option<Revision>,
    /// The size of all the draft's files, as far as it is known.
    model_bytes: u64,
    /// Whether float tensors that have a base are taken for later versions of it.
    pub is_training_step: bool,
    /// The draft's files of weights, by path, each with its form and the name of its set.
    own: BTreeMap<String, (Form, String)>,
    ends: OnceLock<Result<Vec<Revision>>>,
    of_model: OnceLock<Result<Vec<Revision>>>,
}

impl Kin {
    pub fn new(
        history: Recent,
        named_base: Option<Revision>,
        options: &CommitOptions,
        model_bytes: u64,
    ) -> Result<Self> {
        // On a bucket even a short search is many requests.
        let is_search_slow = history.storage().costs().planning_horizon > 0;
        let before_steps = if is_search_slow { 1 } else { REVISIONS_BEFORE_STEPS };
        let is_training_step = options.meta.contains_key("step")
            || (named_base.is_none()
                && history.with_live(before_steps)?.live().len() >= before_steps);
        let (own, ends, of_model) = Default::default();
        Ok(Self { history, named_base, model_bytes, is_training_step, own, ends, of_model })
    }

    /// The base that was asked for, or else the parent.
    pub fn given_base(&self) -> Result<Option<Revision>> {
        match &self.named_base {
            Some(base) => Ok(Some(base.clone())),
            None => Ok(self.history.latest()?.filter(|it| !it.weight_sets().is_empty())),
        }
    }

    pub fn model_bytes(&self) -> u64 {
        self.model_bytes
    }

    /// See [`likely::ends`]. They are read once.
    pub fn ends(&self) -> Result<&[Revision]> {
        let read = || likely::ends(self.history.storage());
        self.ends.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// Notes a file that the draft has gained.
    pub fn add(&mut self, path: &str, form: Option<Form>, set: &str) {
        match form {
            Some(form) => self.own.insert(path.into(), (form, set.into())),
            None => self.own.remove(path),
        };
    }

    /// The draft's files from which files of `form` may have been made, with their forms and sets.
    fn own_sources(&self, form: Form) -> impl Iterator<Item = (&String, &(Form, String))> {
        self.own.iter().filter(move |(_, (own, _))| *own < form && !own.is_quantised)
    }

    pub fn has_own_sources(&self, form: Form) -> bool {
        self.own_sources(form).next().is_some()
    }

    /// The candidates for `sources`, which have this `form`. The draft's `files` must be durable.
    pub fn offer(
        &self,
        reader: &Reader,
        (form, sources): (Form, &[&Source]),
        files: &BTreeMap<String, FileEntry>,
        base: Option<&Revision>,
    ) -> Result<Offer> {
        let mut revisions = Vec::from_iter(self.own_revision(form, files)?);
        revisions.extend(self.named_base.iter().chain(base).cloned());
        let of_model = self.of_model.get_or_init(|| likely::of_model(&self.history));
        revisions.extend(of_model.clone()?.into_iter().rev());
        revisions.extend(likely::shortlist(self.ends()?, &self.elements(sources)));
        Offer::load(reader, revisions, |_, _| true)
    }

    /// How many elements the model may have. A file may be all of it, or one of its shards.
    fn elements(&self, sources: &[&Source]) -> Vec<u64> {
        let Some(largest) = sources.iter().max_by_key(|source| source.size) else { return vec![] };
        let tensors = largest.layout.tensors.iter();
        let elements = tensors.map(|it| likely::elements(&it.dtype, &it.shape, it.len));
        let elements = elements.fold(0, u64::saturating_add);
        let of_set = sources.iter().filter(|it| it.set == largest.set).map(|it| it.size).sum();
        let scaled = |bytes: u64| (elements as f64 * bytes as f64 / largest.size as f64) as u64;
        vec![scaled(of_set), scaled(self.model_bytes)]
    }

    /// The draft's likely sources as a revision, through which they are read. It is never stored.
    fn own_revision(
        &self,
        form: Form,
        files: &BTreeMap<String, FileEntry>,
    ) -> Result<Option<Revision>> {
        let mut sets = BTreeMap::<_, Vec<String>>::new();
        for (path, set) in self.own_sources(form) {
            sets.entry(set).or_default().push(path.clone());
        }
        if sets.is_empty() {
            return Ok(None);
        }
        // Sets are listed by name, so their numbers keep the originals first.
        let sets = sets.into_values().enumerate().map(|(number, files)| {
            let name = format!("{number:08}");
            WeightSet { name, files, shard_index: None, training_state: false }
        });
        let files = self.own_sources(form).filter_map(|(path, _)| files.get(path));
        let manifest = json!({
            "time": jiff::Timestamp::UNIX_EPOCH, "number": 0, "author": "", "message": "", "meta": {},
            "files": Vec::from_iter(files), "weight_sets": Vec::from_iter(sets), "findings": [],
        });
        let model = self.history.model();
        let revision = Revision::parse(model, manifest.to_string().into());
        revision.map(Some).map_err(|reason| Error::invalid("the new revision of", model, reason))
    }

    /// Whether `revision` is one that [`Self::offer`] made of the draft's own files.
    pub fn is_own(&self, revision: &RevisionRef) -> Result<bool> {
        Ok(revision.model == self.history.model()
            && self.history.find(revision.revision)?.is_none())
    }
}

/// Runs `open`, which may make the store, and loads the history in which a base is sought. Where
/// requests take time, the two go on at once.
pub(super) fn history_beside<T>(
    storage: &Storage,
    model: &str,
    open: impl FnOnce() -> Result<T>,
) -> Result<(T, Recent)> {
    let is_at_once = storage.costs().planning_horizon > 0
        && match storage.config() {
            Err(Error::NoStore { .. }) => false,
            outcome => outcome.map(|_| true)?,
        };
    if !is_at_once {
        return Ok((open()?, Recent::load(storage, model)?));
    }
    std::thread::scope(|scope| {
        // The commit's storage remembers the latest revision, once it has been read.
        let load = || Recent::load(storage, model).and_then(|it| it.latest().map(|_| it));
        let (history, opened) = (scope.spawn(load), open()?);
        Ok((opened, history.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })
}

/// Groups `sources` by their form, originals first. Files without weights go with the first.
pub(super) fn stages<'a>(sources: &'a [Source<'a>]) -> Vec<(Option<Form>, Vec<&'a Source<'a>>)> {
    let forms: Vec<_> = sources.iter().map(Source::form).collect();
    let first = forms.iter().flatten().min().copied();
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for (source, form) in sources.iter().zip(forms) {
        stages.entry(form.or(first)).or_default().push(source);
    }
    stages.into_iter().collect()
}
