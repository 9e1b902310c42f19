//! Turns the views of each storage into spans that do not overlap.

use std::collections::HashMap;
use std::ops::Range;

use super::view::{Dense, Element, View};
use crate::defect::{Defect, quoted};
use crate::layout::{STORAGE_SUFFIX, TensorSpan};

/// Modules whose weights are tied to others. transformers drops these names when it saves.
const TIED_HEADS: &[&str] = &["lm_head", "embed_out", "proj_out", "output_projection"];

#[derive(Default)]
pub(super) struct Spans {
    pub tensors: Vec<TensorSpan>,
    /// The names of views that have no span.
    pub views: Vec<String>,
    /// How often each name has been asked for.
    taken: HashMap<String, u32>,
}

/// A view, with all the names that it has.
struct Tied {
    element: Element,
    dense: Dense,
    names: Vec<String>,
}

impl Spans {
    /// Adds the storage at `place` in the file. `views` are in the order pickled, and not empty.
    pub fn add(&mut self, place: Range<u64>, mut views: Vec<(String, View)>) -> Result<(), Defect> {
        let size = place.end - place.start;
        for (name, view) in &mut views {
            if view.dense.as_ref().is_some_and(|dense| dense.bytes.end > size) {
                let cause = format!("tensor {} reaches beyond its storage", quoted(name));
                return Err(Defect::malformed(&cause).about(name));
            }
            *name = self.unique(name, "");
        }
        views.sort_by_key(|(name, _)| tied_rank(name));
        match tie(&views) {
            Some(tied) => self.tensors.extend(tied.into_iter().map(|tied| tied.at(place.start))),
            None => self.add_whole_storage(place, views),
        }
        Ok(())
    }

    fn add_whole_storage(&mut self, place: Range<u64>, views: Vec<(String, View)>) {
        let (name, View { element, .. }) = &views[0];
        let size = place.end - place.start;
        let shape = element.convert_shape(vec![size / element.bytes]);
        let (element, shape) = match shape.filter(|_| size.is_multiple_of(element.bytes)) {
            Some(shape) => (*element, shape),
            None => (Element::BYTE, vec![size]),
        };
        let names = vec![self.unique(name, STORAGE_SUFFIX)];
        let whole = Tied { element, dense: Dense { bytes: 0..size, shape }, names };
        self.tensors.push(whole.at(place.start));
        self.views.extend(views.into_iter().map(|(name, _)| name));
    }

    /// The paths `a.b` and `a`, `b` are spelled alike, so the second becomes `a.b#2`.
    fn unique(&mut self, name: &str, suffix: &str) -> String {
        let plain = format!("{name}{suffix}");
        let mut candidate = plain.clone();
        while self.taken.contains_key(&candidate) {
            let copy = self.taken.entry(plain.clone()).or_default();
            *copy += 1;
            candidate = format!("{name}#{copy}{suffix}");
        }
        self.taken.insert(candidate.clone(), 1);
        candidate
    }
}

impl Tied {
    fn at(self, storage_offset: u64) -> TensorSpan {
        let Self { element, dense: Dense { bytes, shape }, mut names } = self;
        TensorSpan {
            name: names.remove(0),
            dtype: element.dtype.to_owned(),
            shape,
            offset: storage_offset + bytes.start,
            len: bytes.end - bytes.start,
            aliases: names,
        }
    }
}

/// Of several names for one tensor the lowest is its own, and among equals the first pickled.
fn tied_rank(name: &str) -> bool {
    name.split('.').any(|part| TIED_HEADS.contains(&part))
}

/// Merges identical views. `None` if any is strided, or overlaps another that differs from it.
fn tie(views: &[(String, View)]) -> Option<Vec<Tied>> {
    let mut sorted = (views.iter())
        .map(|(name, view)| Some((view.dense.as_ref()?, view.element, name.clone())))
        .collect::<Option<Vec<_>>>()?;
    sorted.sort_by_key(|(dense, ..)| (dense.bytes.start, dense.bytes.end));
    let mut tied: Vec<Tied> = Vec::new();
    for (dense, element, name) in sorted {
        match tied.last_mut().filter(|last| dense.bytes.start < last.dense.bytes.end) {
            Some(last) if (&last.dense, last.element) == (dense, element) => last.names.push(name),
            Some(_) => return None,
            None => tied.push(Tied { element, dense: dense.clone(), names: vec![name] }),
        }
    }
    Some(tied)
}
