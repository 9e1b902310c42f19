//! The zip that `torch.save` writes: a pickle that describes tensors, and an entry per storage.

pub(crate) mod distcp;
pub(crate) mod legacy;
mod spans;
mod unread;
mod view;
mod walk;
mod zero;

use std::collections::BTreeSet;
use std::ops::Range;

pub(crate) use self::view::Element;
pub(crate) use self::zero::{ZeroModel, ZeroOptimizer};

use self::spans::Spans;
use crate::contents::Part;
use crate::defect::{Defect, Stop};
use crate::layout::{Format, Layout};
use crate::source::Source;
use crate::zip::{self, Zip};
use crate::{limits, pickle};

const PICKLE: &str = "data.pkl";
/// torch's own entries beside the pickle and the storages are far smaller than this.
const SETTING_BYTES: u64 = 256;

/// Whether a zip opens as those of torch do, so that it is one even if its end is lost.
pub(crate) fn opens_with_pickle(opening: &[u8]) -> bool {
    zip::first_name(opening).is_some_and(is_pickle)
}

fn is_pickle(entry: &[u8]) -> bool {
    entry.strip_suffix(PICKLE.as_bytes()).is_some_and(|folder| folder.ends_with(b"/"))
}

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    let mut spans = Spans::default();
    spans.contents.part = read_archive(source, 0..source.len, "", &mut spans)?;
    Ok(spans.into_layout(Format::Torch, source.len)?)
}

/// Adds the tensors of the zip at `place` to `spans`, with `prefix` before their names.
fn read_archive(
    source: &mut Source,
    place: Range<u64>,
    prefix: &str,
    spans: &mut Spans,
) -> Result<Part, Stop> {
    let mut zip = Zip::open(source, place)?;
    let foreign = || Defect::not_understood("this zip is not one that torch.save writes");
    let folder = find_folder(&zip).ok_or_else(foreign)?;
    if zip.read(&[&folder, "/byteorder"].concat(), 16)?.is_some_and(|order| order != b"little") {
        return Err(Defect::not_understood("the tensors are big-endian").into());
    }
    let pickle = zip.read(&[&folder, "/", PICKLE].concat(), limits::PICKLE_BYTES)?;
    let pickle = pickle.ok_or_else(foreign)?;
    let graph = pickle::parse(&pickle, limits::PICKLE_OPCODES)?;
    let (mut views, doubt) = walk::named_views(&graph)?;
    spans.doubt = doubt;
    if !prefix.is_empty() {
        for named in &mut views {
            named.name.insert_str(0, prefix);
            named.key_ends.clear();
        }
    }

    let mut used = BTreeSet::new();
    spans.add(views, |key| {
        let entry = [&folder, "/data/", &String::from_utf8_lossy(key)].concat();
        let place = zip.locate(&entry);
        used.insert(entry);
        place
    })?;
    let unnamed = (zip.sizes())
        .filter(|&(name, size)| !used.contains(name) && may_hold_weights(&folder, name, size))
        .fold(0, |bytes, (_, size)| size.saturating_add(bytes));
    spans.note_unnamed(unnamed);
    spans.doubt = zip.unclaimed()?.or(spans.doubt.take());
    Ok(zero::part(&graph))
}

/// All entries lie in one folder, which is named after the file as it was first saved.
fn find_folder(zip: &Zip) -> Option<String> {
    let folders = zip.sizes().filter_map(|(name, _)| name.split_once('/'));
    let folder = folders.filter(|&(_, name)| name == PICKLE).min()?.0;
    (folder.len() <= limits::NAME_BYTES).then(|| folder.to_owned())
}

fn may_hold_weights(folder: &str, entry: &str, size: u64) -> bool {
    let Some(name) = entry.strip_prefix(folder).and_then(|name| name.strip_prefix('/')) else {
        return true;
    };
    // TorchScript adds its code, and the tensors that the code refers to as constants.
    match name.split_once('/') {
        Some(("data" | "constants", _)) => true,
        Some(("code", _)) => false,
        _ => name != PICKLE && size > SETTING_BYTES,
    }
}
