//! The zip that `torch.save` writes: a pickle that describes tensors, and an entry per storage.

mod graph;
mod pickle;
mod spans;
mod view;
mod walk;
mod zip;

use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek};

pub(crate) use self::zip::LOCAL_MAGIC as MAGIC;

use self::spans::Spans;
use self::view::View;
use self::zip::Zip;
use crate::defect::{Defect, Severity, Stop, quoted};
use crate::layout::{Format, Layout};
use crate::limits;

const PICKLE: &str = "data.pkl";

/// Whether a zip opens as those of torch do, so that it is one even if its end is lost.
pub(crate) fn opens_with_pickle(opening: &[u8]) -> bool {
    zip::first_name(opening).is_some_and(|name| name.ends_with(format!("/{PICKLE}").as_bytes()))
}

pub(crate) fn read(file: &mut (impl Read + Seek), len: u64) -> Result<Layout, Stop> {
    let mut zip = Zip::open(file, len)?;
    let foreign = || Defect::not_understood("this zip is not one that torch.save writes");
    let folder = find_folder(&zip).ok_or_else(foreign)?;
    if zip.read(&format!("{folder}/byteorder"), 16)?.is_some_and(|order| order != b"little") {
        return Err(Defect::not_understood("the tensors are big-endian").into());
    }
    let pickle = zip.read(&format!("{folder}/{PICKLE}"), limits::PICKLE_BYTES)?;
    let pickle = pickle.ok_or_else(foreign)?;
    let views = walk::named_views(&pickle::parse(&pickle)?)?;

    let storages = format!("{folder}/data/");
    let mut spans = Spans::default();
    let mut used = HashSet::new();
    for views in by_storage(views) {
        let (name, view) = &views[0];
        let key = String::from_utf8_lossy(view.storage);
        let place = zip.locate(&format!("{storages}{key}"))?.ok_or_else(|| {
            Defect::malformed(&format!("the data of tensor {} is missing", quoted(name)))
                .about(name)
        })?;
        used.insert(key);
        spans.add(place, views)?;
    }
    let unnamed = (zip.sizes())
        .filter(|(name, _)| name.strip_prefix(&storages).is_some_and(|key| !used.contains(key)))
        .fold(0, |bytes, (_, size)| size.saturating_add(bytes));

    let mut layout = Layout::of_spans(Format::Torch, spans.tensors, len)?;
    layout.views = spans.views;
    if unnamed > 0 {
        let message = format!(
            "no tensor's name leads to {unnamed} bytes of data, so they are handled as plain bytes"
        );
        layout.defects.push(Defect::new(Severity::Note, "opaque", message));
    }
    Ok(layout)
}

/// All entries lie in one folder, which is named after the file as it was first saved.
fn find_folder(zip: &Zip<impl Read + Seek>) -> Option<String> {
    let folders = zip.sizes().filter_map(|(name, _)| name.split_once('/'));
    let folder = folders.filter(|&(_, name)| name == PICKLE).min()?.0;
    (folder.len() <= limits::NAME_BYTES).then(|| folder.to_owned())
}

/// Keeps the order within each storage, and the storages in order of first use.
fn by_storage(views: Vec<(String, View)>) -> Vec<Vec<(String, View)>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<_>> = Vec::new();
    for (name, view) in views {
        let position = *positions.entry(view.storage).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push((name, view)),
            None => groups.push(vec![(name, view)]),
        }
    }
    groups
}
