//! Finds out which file of a DeepSpeed save is which, and whether all are there.

use std::collections::BTreeMap;

use crate::checkpoints::FileView;
use crate::checkpoints::draft::{Draft, missing_file, not_assembled};
use crate::checkpoints::paths::{join, split};
use crate::contents::Part;
use crate::defect::Defect;
use crate::torch::{ZeroModel, ZeroOptimizer};

const MODEL_END: &str = "model_states.pt";
const OPTIMIZER_END: &str = "optim_states.pt";
/// The one model file of stages 0 to 2.
const WHOLE_MODEL: &str = "mp_rank_00_model_states.pt";
/// The search for missing files stops here, however many ranks a file claims.
const MOST_MISSING: usize = 100_000;

/// The numbers of a save's files within its draft, by rank.
pub(super) struct Files<'a> {
    pub model: &'a ZeroModel,
    /// In stage 3 there is one for each rank, and otherwise just one.
    pub models: Vec<u32>,
    /// `None` if only the weights of the save are left, which is enough for stages 0 to 2.
    pub optimizer: Option<&'a ZeroOptimizer>,
    pub optimizers: Vec<u32>,
    pub cuts_parameters: bool,
}

/// Whether a file belongs to a save that is in its folder.
pub(super) fn is_member(name: &str, file: &FileView) -> bool {
    name.ends_with(MODEL_END) || name.ends_with(OPTIMIZER_END) || optimizer_of(file).is_some()
}

/// Whether a file shows that there is a save in its folder.
pub(super) fn is_sign(file: &FileView) -> bool {
    let name = split(file.path).1;
    name.contains("zero_pp_rank_") || name.contains("mp_rank_") || optimizer_of(file).is_some()
}

fn model_of<'a>(file: &FileView<'a>) -> Option<&'a ZeroModel> {
    match &file.layout.contents.part {
        Part::ZeroModel(model) => Some(model),
        _ => None,
    }
}

fn optimizer_of<'a>(file: &FileView<'a>) -> Option<&'a ZeroOptimizer> {
    match &file.layout.contents.part {
        Part::ZeroOptimizer(optimizer) => Some(optimizer),
        _ => None,
    }
}

/// The rank in `bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt` and its like.
fn rank_of(name: &str, end: &str) -> Option<u64> {
    let rest = name.strip_prefix("bf16_").unwrap_or(name).strip_prefix("zero_pp_rank_")?;
    // Early versions have no underscore after the rank.
    rest.strip_suffix(end)?.strip_suffix("mp_rank_00_")?.trim_end_matches('_').parse().ok()
}

/// `None` if a fault has been reported.
pub(super) fn sort_out<'a>(draft: &mut Draft<'a>, folder: &str) -> Option<Files<'a>> {
    let files = draft.files.clone();
    let (mut models, mut optimizers, mut whole_model) = (BTreeMap::new(), BTreeMap::new(), None);
    for (number, file) in (0..).zip(&files) {
        let name = split(file.path).1;
        let (twin, is_read) = match (rank_of(name, MODEL_END), rank_of(name, OPTIMIZER_END)) {
            (Some(rank), _) => (models.insert(rank, number), model_of(file).is_some()),
            (_, Some(rank)) => (optimizers.insert(rank, number), optimizer_of(file).is_some()),
            _ if name == WHOLE_MODEL => (whole_model.replace(number), model_of(file).is_some()),
            _ => {
                return refuse(
                    draft,
                    file,
                    "the file is renamed, or the model is split by tensors, layers or experts",
                );
            }
        };
        let is_split = model_of(file).is_some_and(|model| model.model_ranks > 1)
            || optimizer_of(file).is_some_and(|optimizer| optimizer.ranks.is_none());
        if is_split {
            return refuse(draft, file, "the model is split by tensors, layers or experts");
        } else if twin.is_some() {
            return mixed(draft, file);
        } else if !is_read && file.layout.unaccounted().is_none() {
            return refuse(draft, file, "the file does not say how its tensors were cut");
        }
    }

    let (model, optimizer) = (files.iter().find_map(model_of), files.iter().find_map(optimizer_of));
    let cuts_parameters = optimizer.map_or(!models.is_empty(), |it| it.cuts_parameters);
    let ranks = optimizer.map_or(model.and_then(|it| it.data_ranks), |it| it.ranks);
    let ranks = ranks
        .or_else(|| models.keys().chain(optimizers.keys()).max().map(|it| it.saturating_add(1)))?;
    let is_foreign = |&(number, file): &(u32, &FileView)| {
        let name = split(file.path).1;
        model_of(file).is_some_and(|own| {
            !model.is_some_and(|it| it.agrees_with(own))
                || cuts_parameters == (Some(number) == whole_model)
        }) || optimizer_of(file).is_some_and(|own| Some(own) != optimizer)
            || rank_of(name, MODEL_END)
                .or(rank_of(name, OPTIMIZER_END))
                .is_some_and(|rank| rank >= ranks)
    };
    if let Some((_, file)) = (0..).zip(&files).find(is_foreign) {
        return mixed(draft, file);
    }

    let is_bf16 = files.iter().any(|file| split(file.path).1.starts_with("bf16_"));
    let mut require = |present: &BTreeMap<u64, u32>, start: &str, end: &str| {
        for rank in (0..ranks).filter(|rank| !present.contains_key(rank)).take(MOST_MISSING) {
            let path = join(folder, &format!("{start}zero_pp_rank_{rank}_mp_rank_00_{end}"));
            let reason = format!("it is that of rank {rank} in a save from {ranks} ranks");
            draft.fault(&path, missing_file("missing-rank", &reason));
        }
    };
    if cuts_parameters || !optimizers.is_empty() {
        require(&optimizers, if is_bf16 { "bf16_" } else { "" }, OPTIMIZER_END);
    }
    if cuts_parameters {
        require(&models, "", MODEL_END);
    } else if whole_model.is_none() {
        let defect = missing_file("missing-rank", "it holds the weights and their names");
        draft.fault(&join(folder, WHOLE_MODEL), defect);
    }
    let are_read =
        files.iter().all(|file| model_of(file).is_some() || optimizer_of(file).is_some());
    let has_all = |present: &BTreeMap<u64, u32>| present.len() as u64 == ranks;
    let is_complete = match cuts_parameters {
        true => has_all(&models) && has_all(&optimizers),
        false => optimizers.is_empty() || has_all(&optimizers),
    };
    let models = models.into_values().chain(whole_model).collect();
    let optimizers = optimizers.into_values().collect();
    (are_read && is_complete).then_some(Files {
        model: model?,
        models,
        optimizer,
        optimizers,
        cuts_parameters,
    })
}

fn refuse<T>(draft: &mut Draft, file: &FileView, cause: &str) -> Option<T> {
    draft.fault(file.path, not_assembled(&format!("in this DeepSpeed save, {cause}")));
    None
}

fn mixed<T>(draft: &mut Draft, file: &FileView) -> Option<T> {
    let cause = "this file and the others in its folder are not of the same save";
    draft.fault(file.path, Defect::bad_save("mixed-saves", cause));
    None
}
