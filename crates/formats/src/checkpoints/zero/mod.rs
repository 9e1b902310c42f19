//! A folder that DeepSpeed wrote, under any stage of ZeRO.
//!
//! Up to stage 2 the weights are whole in the one model file. In stage 3 they exist only as the F32
//! partitions in the optimiser files, apart from buffers and frozen parameters.

mod files;
mod flat;
mod partitions;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::files::Files;
use self::flat::Flat;
use self::partitions::{Partitions, Series, interleave};
use super::draft::{Draft, keys_in, not_assembled};
use super::naming::Keys;
use super::paths::{by_folder, join};
use super::stored::{Stored, tensors_of};
use super::{Checkpoint, FileView};
use crate::defect::{Defect, quoted};
use crate::pieces::PiecedTensor;
use crate::roles::is_training_state;

const MODULE: &str = "module.";
const FROZEN: &str = "frozen_param_fragments.";

/// One file's tensors, under each of their names.
struct Rank<'a> {
    file: u32,
    tensors: BTreeMap<&'a str, Stored<'a>>,
}

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    let saves = by_folder(files, files::is_member).into_iter();
    let saves = saves.filter(|(_, own)| own.iter().any(files::is_sign));
    saves.map(|(folder, own)| read_folder(folder, own)).collect()
}

fn read_folder(folder: &str, own: Vec<FileView>) -> Checkpoint {
    let mut draft = Draft::new(join(folder, "model"), own);
    match files::sort_out(&mut draft, folder) {
        Some(files) => {
            let mut aliases: HashMap<_, Vec<_>> = HashMap::new();
            for (alias, name) in &files.model.shared {
                aliases.entry(&**name).or_default().push(&**alias);
            }
            let mut save = Save { draft: &mut draft, files: &files, aliases };
            save.add_model_files();
            save.add_optimizer_files();
        }
        None => draft.is_whole = false,
    }
    draft.finish()
}

struct Save<'s, 'a> {
    draft: &'s mut Draft<'a>,
    files: &'s Files<'a>,
    /// The further names of each shared parameter.
    aliases: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Save<'_, 'a> {
    fn ranks(&self, numbers: &[u32]) -> Vec<Rank<'a>> {
        let rank = |&file: &u32| {
            let tensors = tensors_of(self.draft.files[file as usize].layout);
            Rank {
                file,
                tensors: tensors.flat_map(|it| it.names().map(move |name| (name, it))).collect(),
            }
        };
        numbers.iter().map(rank).collect()
    }

    fn add_model_files(&mut self) {
        let Files { model, models, cuts_parameters, .. } = self.files;
        // In stage 3, `module` has only a placeholder or a rounded copy of each parameter.
        let parameters = model.groups.iter().flatten().chain(&model.frozen).map(|it| &*it.0);
        let mut placeholders: HashSet<&str> = parameters.filter(|_| *cuts_parameters).collect();
        for (alias, name) in &model.shared {
            if placeholders.contains(&**name) {
                placeholders.insert(alias);
            }
        }
        let buffers: HashSet<&str> = model.buffers.iter().map(String::as_str).collect();
        let frozen: HashSet<&str> = model.frozen.iter().map(|it| &*it.0).collect();

        for (rank, &file) in models.iter().enumerate() {
            let FileView { path, layout, .. } = self.draft.files[file as usize];
            for stored in tensors_of(layout) {
                // Like DeepSpeed's own script, this takes the buffers from the first rank.
                let is_new = |name: &&str| match name.strip_prefix(MODULE) {
                    Some(name) => rank == 0 && !placeholders.contains(name),
                    None => !name.strip_prefix(FROZEN).is_some_and(|name| frozen.contains(name)),
                };
                let names: Vec<&str> = stored.names().filter(is_new).collect();
                let Some(first) = names.first() else {
                    continue;
                };
                let inner = first.strip_prefix(MODULE).filter(|name| !buffers.contains(name));
                if let Some(name) = inner.filter(|_| *cuts_parameters && stored.is_empty()) {
                    let cause = format!("parameter {} is in none of the partitions", quoted(name));
                    self.draft.fault(path, not_assembled(&cause).about(name));
                    continue;
                }
                let mut names: Vec<Keys> = names.iter().map(|name| keys_in(layout, name)).collect();
                for keys in names.iter_mut().filter(|_| rank > 0) {
                    keys.name += &format!("#rank{rank}");
                }
                self.draft.add(names, stored.whole(file));
            }
        }
        if *cuts_parameters {
            self.add_frozen_parameters();
        }
    }

    fn add_frozen_parameters(&mut self) {
        let ranks = self.ranks(&self.files.models);
        for (name, shape) in &self.files.model.frozen {
            let key = format!("{FROZEN}{name}");
            let fragments = ranks.iter().map(|rank| {
                let stored = rank.tensors.get(&*key)?;
                let mut flat = Flat::new(stored.dtype);
                flat.push(rank.file, stored.offset, stored.flat_len()?);
                Some(flat)
            });
            let joined = fragments.collect::<Option<Vec<_>>>().and_then(|flats| {
                let (tensor, share) = interleave(name, shape, &flats, 0)?;
                flats.iter().all(|flat| flat.len() == share).then_some(tensor)
            });
            if let Some(tensor) = joined {
                self.add_parameter(tensor);
            } else {
                let cause = format!(
                    "the ranks' pieces of frozen parameter {} do not make up {shape:?}",
                    quoted(name)
                );
                self.fault(ranks[0].file, Defect::bad_save("bad-piece", &cause).about(name));
            }
        }
    }

    fn add_optimizer_files(&mut self) {
        let Some(optimizer) = self.files.optimizer else {
            return;
        };
        let ranks = self.ranks(&self.files.optimizers);
        let partitions = Partitions { model: self.files.model, optimizer, ranks: &ranks };
        // Without ZeRO, DeepSpeed's BF16 optimiser is cut up too, but no shapes are saved for it.
        let has_shapes = optimizer.cuts_parameters || !self.files.model.groups.is_empty();
        let cut = if has_shapes { self.add_partitions(&partitions) } else { Some(Vec::new()) };
        let Some(cut) = cut else {
            return;
        };
        let count = partitions.count();
        let names =
            |series: &Series| (0..count).map(|group| series.name(group)).collect::<Vec<_>>();
        let used: HashSet<String> = cut.iter().flat_map(names).collect();
        for (number, rank) in ranks.iter().enumerate() {
            for (&name, stored) in &rank.tensors {
                if name == stored.name && !stored.names().any(|name| used.contains(name)) {
                    let mut tensor = stored.whole(rank.file);
                    (tensor.name, tensor.aliases) = (format!("{name}#rank{number}"), Vec::new());
                    tensor.training_state = is_training_state("optimizer", name);
                    self.draft.add_as_named(tensor);
                }
            }
        }
    }

    /// Returns the series that were cut into parameters, or `None` if a fault has been reported.
    fn add_partitions(&mut self, partitions: &Partitions) -> Option<Vec<Series>> {
        let masters = partitions.masters();
        let first_file = partitions.ranks[0].file;
        let tensors = partitions.cut(&masters).map_err(|it| self.fault(first_file, it)).ok()?;
        if self.files.cuts_parameters {
            tensors.into_iter().for_each(|tensor| self.add_parameter(tensor));
        } else {
            self.add_series(tensors, ".master");
        }
        let mut cut = vec![masters];
        for series in partitions.moments() {
            if let Ok(tensors) = partitions.cut(&series) {
                self.add_series(tensors, &series.after);
                cut.push(series);
            }
        }
        Some(cut)
    }

    /// Adds a weight as if `module` held it, under each of its names.
    fn add_parameter(&mut self, tensor: PiecedTensor) {
        let aliases = self.aliases.remove(&*tensor.name).unwrap_or_default();
        let keys = |name| Keys { name: format!("{MODULE}{name}"), ends: vec![MODULE.len() - 1] };
        self.draft.add([&*tensor.name].into_iter().chain(aliases).map(keys).collect(), tensor);
    }

    /// Adds one value of the optimiser for each parameter, named alike at any world size.
    fn add_series(&mut self, tensors: Vec<PiecedTensor>, ending: &str) {
        for mut tensor in tensors {
            tensor.name = format!("optimizer.state.{}{ending}", tensor.name);
            tensor.training_state = is_training_state("optimizer", ending);
            self.draft.add_as_named(tensor);
        }
    }

    fn fault(&mut self, file: u32, defect: Defect) {
        self.draft.fault(self.draft.files[file as usize].path, defect);
    }
}
