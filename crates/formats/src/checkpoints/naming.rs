//! Gives saved tensors the names that they would have in the model's own state dict.

use std::collections::HashSet;

use crate::names::{UniqueNames, tied_rank};
use crate::pieces::PiecedTensor;
use crate::roles::is_training_state;

/// Keys under which trainers save a model's state dict. The first that is there counts.
const WRAPPERS: &[&str] =
    &["state_dict", "model_state_dict", "model_state", "model", "module", "net", "network"];
/// What DistributedDataParallel, `torch.compile` and Lightning put around a model.
const SHELLS: &[&str] = &["module.", "_orig_mod.", "_forward_module."];
/// Lightning keeps its arguments here, and the model is often one of them.
const ARGUMENTS: &str = "hyper_parameters.";

/// A name as it was saved.
pub(super) struct Keys {
    pub name: String,
    /// The positions of the dots that separate the keys of nested containers.
    pub ends: Vec<usize>,
}

/// A tensor whose own name and aliases are not settled yet.
pub(super) struct Saved {
    pub names: Vec<Keys>,
    pub tensor: PiecedTensor,
}

/// Where the weights lie among the saved names.
#[derive(Default)]
pub(super) struct Naming {
    pub wrapper: String,
    pub prefix: String,
}

impl Keys {
    /// The key of the container at this depth, or the last key, which is the tensor's own.
    fn key(&self, depth: usize) -> &str {
        let start = depth.checked_sub(1).map_or(0, |outer| self.ends[outer] + 1);
        &self.name[start..self.ends.get(depth).copied().unwrap_or(self.name.len())]
    }

    /// What follows `wrapper`, if that ends with a container's key.
    fn within(&self, wrapper: &str) -> Option<&str> {
        let is_key_end = self.ends.contains(&wrapper.len().checked_sub(1)?);
        self.name.strip_prefix(wrapper).filter(|_| is_key_end)
    }
}

impl Naming {
    /// `tensors` that are marked as training state already are passed over.
    pub fn of(tensors: &[Saved]) -> Self {
        let weights = tensors.iter().filter(|saved| !saved.tensor.training_state);
        let names: Vec<&Keys> = weights.flat_map(|saved| &saved.names).collect();
        let Some(wrapper) = find_wrapper(&names) else {
            return Self::default();
        };
        let inner: Vec<&str> = names.iter().filter_map(|keys| keys.within(&wrapper)).collect();
        let naming = Self { prefix: shared_attributes(&wrapper, &inner), wrapper };
        // If removing the wrapper would give a weight the name of one outside it, keep all names as
        // they were saved.
        let outer = names.iter().filter(|keys| keys.within(&naming.wrapper).is_none());
        let outer = outer.filter(|keys| !naming.is_training_state(keys));
        let outer: HashSet<&str> = outer.map(|keys| &*keys.name).collect();
        match inner.iter().any(|name| outer.contains(&name[naming.prefix.len()..])) {
            true => Self::default(),
            false => naming,
        }
    }

    pub fn is_training_state(&self, keys: &Keys) -> bool {
        if keys.within(&self.wrapper).is_some() {
            return false;
        }
        // Judge by the outermost key or, inside the container that holds the wrapper, by the key at
        // the wrapper's level.
        let (outer, _) = self.wrapper.trim_end_matches('.').rsplit_once('.').unwrap_or_default();
        let depth = usize::from(keys.ends.first() == Some(&outer.len()) && keys.key(0) == outer);
        // Outside any container, a name such as `step` may well be one of the model's buffers.
        let may_be_buffer =
            self.wrapper.is_empty() && keys.ends.is_empty() && !keys.name.contains("rng");
        !may_be_buffer && is_training_state(keys.key(depth), &keys.name)
    }

    /// Decides each tensor's role, name and aliases, and sorts the tensors.
    pub fn apply(&self, tensors: Vec<Saved>) -> Vec<PiecedTensor> {
        let mut unique = [UniqueNames::default(), UniqueNames::default()];
        let mut settled = Vec::with_capacity(tensors.len());
        for Saved { mut names, mut tensor } in tensors {
            tensor.training_state |= names.iter().all(|keys| self.is_training_state(keys));
            if !tensor.training_state {
                // An optimiser or a list of arguments may refer to a weight, but adds no name to it.
                names.retain(|keys| !self.is_training_state(keys));
                if !names.iter().all(|keys| keys.name.starts_with(ARGUMENTS)) {
                    names.retain(|keys| !keys.name.starts_with(ARGUMENTS));
                }
            }
            names.sort_by_key(|keys| (keys.within(&self.wrapper).is_none(), tied_rank(&keys.name)));
            let mut names = names.iter().map(|keys| {
                let inner = keys.within(&self.wrapper).filter(|_| !tensor.training_state);
                let name = inner.map_or(&*keys.name, |inner| &inner[self.prefix.len()..]);
                unique[usize::from(tensor.training_state)].claim(name, "")
            });
            tensor.name = names.next().unwrap_or_default();
            tensor.aliases = names.collect();
            settled.push(tensor);
        }
        settled.sort_by(|a, b| (a.training_state, &a.name).cmp(&(b.training_state, &b.name)));
        settled
    }
}

/// Such as `model.`, or `app.model.` where one object saves both the model and its optimiser.
fn find_wrapper(names: &[&Keys]) -> Option<String> {
    let rank = |keys: &Keys, depth: usize| {
        let is_container = depth < keys.ends.len();
        let is_state = depth > 0 && is_training_state(keys.key(0), "");
        WRAPPERS.iter().position(|&it| is_container && !is_state && it == keys.key(depth))
    };
    (0..2).find_map(|depth| {
        let ranked = names
            .iter()
            .filter_map(|keys| Some((rank(keys, depth)?, &keys.name[..=keys.ends[depth]])));
        let mut found: Vec<_> = ranked.collect();
        found.sort_unstable();
        found.dedup();
        // If there are several, as with `teacher.model` and `student.model`, none is taken for the
        // model.
        let is_clear = depth == 0 || found.len() == 1;
        found.first().filter(|_| is_clear).map(|(_, wrapper)| (*wrapper).to_owned())
    })
}

/// The attributes through which a wrapping module reaches the model, if all of `names` agree.
fn shared_attributes(wrapper: &str, names: &[&str]) -> String {
    // Lightning's module holds the model under a name of the user's choice.
    let is_lightning = wrapper == "state_dict.";
    let mut holders: &[&str] =
        if is_lightning { &["model.", "net.", "network."] } else { &["model."] };
    let mut prefix = String::new();
    loop {
        let rests = || names.iter().map(|name| &name[prefix.len()..]);
        let is_shared = |attribute: &&&str| rests().all(|rest| rest.starts_with(**attribute));
        // A Llama whose head is tied has all its weights under its own `model.`.
        let is_llama = !is_lightning && rests().any(|it| it.starts_with("model.embed_tokens."));
        if let Some(shell) = SHELLS.iter().find(is_shared) {
            prefix.push_str(shell);
        } else if let Some(holder) = holders.iter().find(is_shared).filter(|_| !is_llama) {
            prefix.push_str(holder);
            holders = &[];
        } else {
            return prefix;
        }
    }
}
