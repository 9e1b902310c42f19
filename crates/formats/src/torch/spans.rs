//! Turns the views of each storage into spans that do not overlap.

use std::collections::HashMap;
use std::ops::Range;

use super::view::{Element, Geometry, View};
use super::walk::Named;
use crate::contents::{Contents, Strided};
use crate::defect::{Defect, Stop, quoted};
use crate::layout::{Format, Layout, STORAGE_SUFFIX, TensorSpan};
use crate::limits;
use crate::names::{UniqueNames, tied_rank};

/// Collects the tensors of one file.
#[derive(Default)]
pub(super) struct Spans {
    tensors: Vec<TensorSpan>,
    /// The names of views that have no span.
    views: Vec<String>,
    /// The bytes that those would take on their own.
    view_bytes: u64,
    pub contents: Contents,
    /// The first reason why the file may hold more than its tensors show.
    pub doubt: Option<Defect>,
    pub names: UniqueNames,
}

/// A view, with all the names that it has.
struct Tied<'v> {
    element: Element,
    geometry: &'v Geometry,
    names: Vec<String>,
}

impl Spans {
    /// Adds `views`, which are in the order pickled. `locate` gives a storage's place by its key.
    pub fn add(
        &mut self,
        views: Vec<Named>,
        mut locate: impl FnMut(&[u8]) -> Result<Option<Range<u64>>, Stop>,
    ) -> Result<(), Stop> {
        for views in by_storage(views) {
            let Named { name, view, .. } = &views[0];
            let place = locate(view.storage)?.ok_or_else(|| {
                let cause = format!("the data of tensor {} is missing", quoted(name));
                Defect::malformed(&cause).about(name)
            })?;
            self.add_storage(place, views)?;
        }
        if self.tensors.len() + self.views.len() > 2 * limits::TENSORS {
            let cause = format!("the file has over {} tensors", limits::TENSORS);
            return Err(Defect::not_understood(&cause).into());
        }
        Ok(())
    }

    /// Notes `bytes` that the file holds for no tensor, if there are any.
    pub fn note_unnamed(&mut self, bytes: u64) {
        if bytes > 0 {
            let cause = format!("no tensor's name leads to {bytes} bytes of data");
            self.doubt.get_or_insert_with(|| Defect::partly_understood(&cause));
        }
    }

    pub fn into_layout(mut self, format: Format, len: u64) -> Result<Layout, Defect> {
        // A view can repeat its elements, and so make a small file stand for any number of bytes.
        if self.view_bytes / limits::VIEW_GROWTH > len.max(1 << 20) {
            self.contents.strided.clear();
            self.contents.storages.clear();
            let cause = format!("its views stand for over {} times its size", limits::VIEW_GROWTH);
            self.doubt = Some(Defect::partly_understood(&cause));
        }
        let layout = Layout::of_spans(format, self.tensors, len)?;
        let defects = Vec::from_iter(self.doubt);
        Ok(Layout { views: self.views, defects, contents: self.contents, ..layout })
    }

    fn add_storage(&mut self, place: Range<u64>, views: Vec<Named>) -> Result<(), Defect> {
        let mut named = Vec::with_capacity(views.len());
        for Named { name, key_ends, view } in views {
            if view.geometry.as_ref().is_some_and(|it| it.bytes.end > place.end - place.start) {
                let cause = format!("tensor {} reaches beyond its storage", quoted(&name));
                return Err(Defect::malformed(&cause).about(&name));
            }
            let name = self.names.claim(&name, "");
            if !key_ends.is_empty() {
                self.contents.key_ends.insert(name.clone(), key_ends);
            }
            named.push((name, view));
        }
        named.sort_by_key(|(name, _)| tied_rank(name));
        match own_spans(&named) {
            Some(tied) => self.tensors.extend(tied.into_iter().map(|tied| tied.at(place.start))),
            None => self.add_whole_storage(place, &named),
        }
        Ok(())
    }

    fn add_whole_storage(&mut self, place: Range<u64>, views: &[(String, View)]) {
        let (name, View { element, .. }) = &views[0];
        let (offset, len) = (place.start, place.end - place.start);
        let shape = element.convert_shape(vec![len / element.bytes]);
        let (dtype, shape) = match shape.filter(|_| len.is_multiple_of(element.bytes)) {
            Some(shape) => (element.dtype.to_owned(), shape),
            None => (Element::BYTE.dtype.to_owned(), vec![len]),
        };
        let name = self.names.claim(name, STORAGE_SUFFIX);
        self.views.extend(views.iter().map(|(name, _)| name.clone()));
        if let Some((unread, _)) = views.iter().find(|(_, view)| view.geometry.is_none()) {
            let cause =
                format!("tensor {} is quantised or of another special kind", quoted(unread));
            self.doubt.get_or_insert_with(|| Defect::partly_understood(&cause).about(unread));
        } else {
            self.contents.storages.insert(name.clone());
            self.add_strided(offset, views);
        }
        self.tensors.push(TensorSpan { name, dtype, shape, offset, len, aliases: Vec::new() });
    }

    fn add_strided(&mut self, storage_offset: u64, views: &[(String, View)]) {
        let (strided, mut positions) = (&mut self.contents.strided, HashMap::new());
        for (name, view) in views {
            let Some(geometry @ Geometry { bytes, size, shape, strides }) = &view.geometry else {
                continue;
            };
            let position = *positions.entry((view.element, geometry)).or_insert_with(|| {
                self.view_bytes = self.view_bytes.saturating_add(*size);
                strided.push(Strided {
                    names: Vec::new(),
                    dtype: view.element.dtype.to_owned(),
                    shape: shape.clone(),
                    offset: storage_offset + bytes.start,
                    strides: strides.clone(),
                });
                strided.len() - 1
            });
            strided[position].names.push(name.clone());
        }
    }
}

impl Tied<'_> {
    fn at(mut self, storage_offset: u64) -> TensorSpan {
        TensorSpan {
            name: self.names.remove(0),
            dtype: self.element.dtype.to_owned(),
            shape: self.geometry.shape.clone(),
            offset: storage_offset + self.geometry.bytes.start,
            len: self.geometry.size,
            aliases: if self.names.is_empty() { Vec::new() } else { self.names },
        }
    }
}

/// Keeps the order within each storage, and the storages in order of first use.
fn by_storage(views: Vec<Named>) -> Vec<Vec<Named>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<_>> = Vec::new();
    for named in views {
        let position = *positions.entry(named.view.storage).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(named),
            None => groups.push(vec![named]),
        }
    }
    groups
}

/// Merges identical views. `None` if any is strided, or overlaps another that differs from it.
fn own_spans<'v>(views: &'v [(String, View)]) -> Option<Vec<Tied<'v>>> {
    let dense =
        |view: &'v View| view.geometry.as_ref().filter(|it| it.strides.is_empty() && !view.is_bare);
    let mut sorted = (views.iter())
        .map(|(name, view)| Some((dense(view)?, view.element, name.clone())))
        .collect::<Option<Vec<_>>>()?;
    sorted.sort_by_key(|(geometry, ..)| (geometry.bytes.start, geometry.bytes.end));
    let mut tied: Vec<Tied> = Vec::new();
    for (geometry, element, name) in sorted {
        match tied.last_mut().filter(|last| geometry.bytes.start < last.geometry.bytes.end) {
            Some(last) if (last.geometry, last.element) == (geometry, element) => {
                last.names.push(name)
            }
            Some(_) => return None,
            None => tied.push(Tied { element, geometry, names: vec![name] }),
        }
    }
    Some(tied)
}
