//! One rank's file of a `torch.distributed.checkpoint` save: a torch zip for each piece.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::spans::Spans;
use super::view::Storage;
use super::{is_pickle, read_archive};
use crate::contents::{Archive, Part};
use crate::defect::{Defect, Stop};
use crate::layout::{Format, Layout};
use crate::names::UniqueNames;
use crate::source::Source;
use crate::zip::Front;
use crate::{limits, pickle};

/// A model has few different shapes, so its pieces have few different pickles, and short ones.
const KNOWN_PICKLES: usize = 256;
const KNOWN_PICKLE_BYTES: usize = 1 << 10;
/// torch's keys are numbers.
const KEY_BYTES: usize = 20;

/// The bytes of each storage, by its key.
type Sizes = Rc<BTreeMap<Vec<u8>, u64>>;

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    let (mut spans, mut archives, mut start) = (Spans::default(), Vec::new(), 0);
    let mut known = HashMap::new();
    while start < source.len {
        if archives.len() == limits::TENSORS {
            let cause = format!("the file has over {} pieces", limits::TENSORS);
            return Err(Defect::not_understood(&cause).into());
        }
        let place = start..find_end(source, start, &mut known)?;
        // The number keeps the names of different zips apart.
        spans.names = UniqueNames::default();
        read_archive(source, place.clone(), &format!("{}.", archives.len()), &mut spans)?;
        start = place.end;
        // Only the `.metadata` says whether a zip holds weights or, say, a data loader's state.
        archives.push(Archive { place, is_read_whole: spans.doubt.take().is_none() });
    }
    archives.shrink_to_fit();
    spans.contents.part = Part::Archives(archives);
    Ok(spans.into_layout(Format::Distcp, source.len)?)
}

/// The pickle comes first and gives the size of each storage, so that their data is not read.
fn find_end(
    source: &mut Source,
    start: u64,
    known: &mut HashMap<Vec<u8>, Sizes>,
) -> Result<u64, Stop> {
    let (mut front, mut sizes) = (Front::new(start), None::<Sizes>);
    while let Some((name, data)) = front.next_entry(source, |name| {
        sizes.as_ref()?.get(name.rsplit(|&byte| byte == b'/').next()?).copied()
    })? {
        if sizes.is_none() && is_pickle(&name) && data.end - data.start <= limits::PICKLE_BYTES {
            sizes = Some(storage_sizes(source.read(data)?, known)?);
        }
    }
    front.finish(source)
}

fn storage_sizes(pickle: Vec<u8>, known: &mut HashMap<Vec<u8>, Sizes>) -> Result<Sizes, Defect> {
    if let Some(sizes) = known.get(&pickle) {
        return Ok(sizes.clone());
    }
    let graph = pickle::parse(&pickle, limits::PICKLE_OPCODES)?;
    let storages = graph.persistent_ids().filter_map(|id| Storage::of_id(&graph, id));
    let storages = storages.filter(|storage| storage.key.len() <= KEY_BYTES);
    let sizes = Sizes::new(storages.filter_map(|it| Some((it.key.to_vec(), it.bytes?))).collect());
    if known.len() < KNOWN_PICKLES && pickle.len() <= KNOWN_PICKLE_BYTES {
        known.insert(pickle, sizes.clone());
    }
    Ok(sizes)
}
