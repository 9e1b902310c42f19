//! The chunks of the last step, and their earlier versions, by id.

use std::collections::{HashMap, HashSet};

use parking_lot::RwLock;
use rayon::prelude::*;

use super::versions::Versions;
use crate::catalog::plan;
use crate::commit::TensorData;
use crate::read::{AtHand, Reader};
use crate::{Error, Id, Result, Revision};

/// A tensor's name, and a chunk's offset in it.
type Place = (String, u64);

#[derive(Default)]
pub(super) struct Kept(RwLock<Chunks>);

#[derive(Default)]
struct Chunks {
    all: Vec<(Place, Versions)>,
    /// The position in `all` of each version.
    by_id: HashMap<Id, usize>,
}

impl Kept {
    /// Takes over `tensors`, which were just committed as `revision`.
    pub fn advance(
        &self,
        reader: &Reader,
        revision: &Revision,
        tensors: &[TensorData],
    ) -> Result<()> {
        let tensors: HashMap<&str, &[u8]> = tensors.iter().map(|it| (it.name, it.bytes)).collect();
        let (mut chunks, mut seen) = (Vec::new(), HashSet::new());
        for (_, layout) in reader.layouts_of(revision.files()) {
            for (segment, list) in layout?.parts {
                let Some(name) = segment.tensor.as_ref().map(|it| &it.name) else { continue };
                let tensor = tensors.get(&**name).filter(|it| it.len() as u64 == segment.blob.len);
                let Some(tensor) = tensor else { continue };
                // Tied tensors are kept once.
                for placed in list?.placed_at(0).filter(|it| seen.insert(it.chunk.id)) {
                    let bytes = &tensor[placed.offset as usize..placed.range().end as usize];
                    let place = (name.clone(), placed.offset);
                    chunks.push((place, placed.chunk.id, bytes, segment.element()));
                }
            }
        }
        let mut before = HashMap::<_, _>::from_iter(std::mem::take(&mut *self.0.write()).all);
        let paired: Vec<_> = chunks.into_iter().map(|it| (before.remove(&it.0), it)).collect();
        drop(before);
        let workers = &reader.storage().workers;
        let all: Vec<(Place, Versions)> = workers.install(|| {
            let advanced = paired.into_par_iter().map(|(versions, (place, id, bytes, element))| {
                workers.go_on()?;
                let Some(mut versions) = versions.filter(|it| it.is_like(bytes, element)) else {
                    return Ok((place, Versions::new(id, bytes, element)));
                };
                let plan = reader.route(id)?;
                let bases = plan::chain(&plan).iter().filter_map(|it| Some(it.header.base?.id));
                versions.advance(id, bytes, &Vec::from_iter(bases));
                Ok::<_, Error>((place, versions))
            });
            advanced.collect::<Result<_>>()
        })?;
        let ids = all.iter().enumerate().flat_map(|(at, (_, it))| it.ids().map(move |id| (id, at)));
        *self.0.write() = Chunks { by_id: ids.collect(), all };
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.0.read().all.iter().map(|(_, versions)| versions.size()).sum()
    }

    fn with_versions<T>(&self, id: Id, look: impl FnOnce(&Versions) -> T) -> Option<T> {
        let chunks = self.0.read();
        Some(look(&chunks.all[*chunks.by_id.get(&id)?].1))
    }
}

impl AtHand for Kept {
    fn len_of(&self, id: Id) -> Option<u32> {
        self.with_versions(id, Versions::chunk_len)
    }

    fn load(&self, id: Id) -> Option<Vec<u8>> {
        self.with_versions(id, |versions| versions.load(id))?
    }
}
