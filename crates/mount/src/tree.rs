//! Asks the store what each folder of the mount holds now, and where each link leads.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use shardstore::{Error, Id, Result, Revision, Store};

use crate::memo::Memo;
use crate::nesting;
use crate::node::{
    Node, PARTS_OF_MODEL, Pinned, Target, entry_at, link, part_of_model, tag_entry, top_of,
};

/// As on the command line.
const SHORTEST_ID: usize = 8;

type Revisions = Vec<(Id, SystemTime)>;

pub(crate) struct Tree {
    store: Store,
    models: Memo<(), Vec<String>>,
    revision_ids: Memo<String, Revisions>,
    tag_paths: Memo<String, Vec<String>>,
    targets: Memo<(String, Target), Option<Id>>,
    revisions: Memo<(String, Id), Revision>,
}

impl Tree {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            models: Memo::new(1),
            revision_ids: Memo::new(32),
            tag_paths: Memo::new(32),
            targets: Memo::new(256),
            revisions: Memo::new(32),
        }
    }

    pub fn drop_idle(&self) {
        self.revision_ids.drop_idle();
        self.revisions.drop_idle();
    }

    pub fn child(&self, parent: &Node, name: &str) -> Result<Option<Node>> {
        match parent {
            Node::Root => self.named(nesting::from_flat(name)),
            Node::Name(model) => match part_of_model(model, name) {
                Some(part) if self.is_model(model)? => self.unless_dangling(part),
                _ => self.named(format!("{model}/{name}")),
            },
            Node::Revisions { model } => self.revision_named(model, name),
            Node::Tags { model, prefix } => {
                if let Some(link) = self.unless_dangling(tag_entry(model, prefix, name, false))? {
                    return Ok(Some(link));
                }
                let inner = format!("{prefix}{name}/");
                let has_it = |paths: &Vec<String>| nesting::has_folder(paths, |it| it, &inner);
                let is_folder = has_it(&*self.tag_paths(model, has_it)?);
                Ok(is_folder.then(|| tag_entry(model, prefix, name, true)))
            }
            Node::Folder { revision, prefix } => {
                Ok(entry_at(revision, self.revision(revision)?.files(), format!("{prefix}{name}")))
            }
            Node::Link { .. } | Node::File { .. } => Ok(None),
        }
    }

    pub fn children(&self, parent: &Node) -> Result<Vec<(String, Node)>> {
        let mut children = Vec::new();
        match parent {
            Node::Root => {
                let models = self.models(|_| true)?;
                for model in models.iter() {
                    let (first, rest) = model.split_once('/').unwrap_or((model, ""));
                    let name = if is_hidden(&models, first, rest) { model } else { first };
                    children.push((nesting::flat(name), Node::Name(name.into())));
                }
                children.sort_by(|a, b| a.0.cmp(&b.0));
                children.dedup();
            }
            Node::Name(first) => {
                let models = self.models(|models| has_name(models, first))?;
                for name in PARTS_OF_MODEL {
                    let part = part_of_model(first, name).filter(|_| models.contains(first));
                    let part = part.map(|it| self.unless_dangling(it)).transpose()?.flatten();
                    children.extend(part.map(|part| (name.into(), part)));
                }
                for (name, _) in nesting::entries(&models, |it| it, &format!("{first}/")) {
                    if !is_hidden(&models, first, name) {
                        children.push((name.into(), Node::Name(format!("{first}/{name}"))));
                    }
                }
            }
            Node::Revisions { model } => {
                let revisions = self.revision_ids(model, |_| true)?;
                children.extend(revisions.iter().map(|it| (it.0.to_string(), top_of(model, *it))));
            }
            Node::Tags { model, prefix } => {
                let paths = self.tag_paths(model, |_| true)?;
                for (name, is_folder) in nesting::entries(&paths, |it| it, prefix) {
                    children.push((name.into(), tag_entry(model, prefix, name, is_folder)));
                }
            }
            Node::Folder { revision, prefix } => {
                let loaded = self.revision(revision)?;
                for (name, _) in nesting::entries(loaded.files(), |it| &it.path, prefix) {
                    let node = entry_at(revision, loaded.files(), format!("{prefix}{name}"));
                    children.extend(node.map(|node| (name.into(), node)));
                }
            }
            Node::Link { .. } | Node::File { .. } => {}
        }
        Ok(children)
    }

    /// The revision that a link leads to now.
    pub fn follow(&self, model: &str, target: &Target) -> Result<Option<Id>> {
        let ask = || match target {
            Target::Latest => unless_absent(self.store.resolve(model).map(|latest| latest.id())),
            Target::Tag(name) => match self.store.tagged(model, name) {
                Err(Error::Invalid { .. }) => Ok(None),
                outcome => outcome,
            },
            Target::Revision(id) => Ok(Some(*id)),
        };
        Ok(*self.targets.current((model.into(), target.clone()), Option::is_some, ask)?)
    }

    pub fn revision(&self, Pinned { model, id, .. }: &Pinned) -> Result<Arc<Revision>> {
        self.revisions
            .lasting((model.clone(), *id), || self.store.resolve(&format!("{model}@{id}")))
    }

    /// Whether the revision has been forgotten, which would explain why it cannot be read.
    pub fn is_gone(&self, revision: &Revision) -> bool {
        let has_it = |all: &Revisions| all.iter().any(|(id, _)| *id == revision.id());
        self.revision_ids(revision.model(), |_| true).is_ok_and(|all| !has_it(&all))
    }

    /// The node, unless it is a link that leads nowhere. A link that is damaged stays, so that
    /// using it fails with `EIO`.
    fn unless_dangling(&self, node: Node) -> Result<Option<Node>> {
        let Node::Link { model, target, .. } = &node else { return Ok(Some(node)) };
        match self.follow(model, target) {
            Err(Error::Damaged { .. }) => Ok(Some(node)),
            outcome => Ok(outcome?.map(|_| node)),
        }
    }

    fn named(&self, name: String) -> Result<Option<Node>> {
        let is_there = has_name(&self.models(|models| has_name(models, &name))?, &name);
        Ok(is_there.then_some(Node::Name(name)))
    }

    fn is_model(&self, name: &String) -> Result<bool> {
        Ok(self.models(|models| models.contains(name))?.contains(name))
    }

    /// The first digits of an id are a link to its folder.
    fn revision_named(&self, model: &String, name: &str) -> Result<Option<Node>> {
        if let Ok(id) = name.parse::<Id>()
            && self.revision_ids.has(model)
        {
            // After a listing, as in `ls -l`, each revision is looked up. One answer serves them all.
            let find = |all: &Revisions| all.iter().find(|it| it.0 == id).copied();
            let all = self.revision_ids(model, |all| find(all).is_some())?;
            return Ok(find(&all).map(|found| top_of(model, found)));
        }
        if name.len() < SHORTEST_ID || !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let revision = match self.store.resolve(&format!("{model}@{name}")) {
            Err(Error::AmbiguousRevision { .. }) => return Ok(None),
            outcome => outcome?,
        };
        let (id, time) = (revision.id(), system_time(revision.time().as_nanosecond()));
        self.revisions.lasting((model.clone(), id), || Ok(revision))?;
        Ok(Some(match name == id.to_string() {
            true => top_of(model, (id, time)),
            false => link(model, Target::Revision(id), String::new()),
        }))
    }

    fn models(&self, will_do: impl FnOnce(&[String]) -> bool) -> Result<Arc<Vec<String>>> {
        self.models.current((), |models| will_do(models), || self.store.model_names())
    }

    fn revision_ids(
        &self,
        model: &str,
        will_do: impl FnOnce(&Revisions) -> bool,
    ) -> Result<Arc<Revisions>> {
        self.revision_ids.current(model.into(), will_do, || {
            let revisions = self.store.revision_ids(model)?.into_iter();
            Ok(revisions.map(|(id, time)| (id, system_time(time.as_nanosecond()))).collect())
        })
    }

    fn tag_paths(
        &self,
        model: &str,
        will_do: impl FnOnce(&Vec<String>) -> bool,
    ) -> Result<Arc<Vec<String>>> {
        self.tag_paths.current(model.into(), will_do, || {
            let tags = unless_absent(self.store.tags(model))?.into_iter().flatten();
            Ok(nesting::tag_paths(&Vec::from_iter(tags.map(|(name, _)| name))))
        })
    }
}

/// Turns "there is no such thing" into `None`.
pub(crate) fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::UnknownModel { .. } | Error::UnknownRevision { .. }) => Ok(None),
        Err(Error::Forgotten { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A revision's time always fits.
fn system_time(nanoseconds: i128) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds as u64)
}

fn has_name(models: &[String], name: &str) -> bool {
    models.iter().any(|it| it == name) || nesting::has_folder(models, |it| it, &format!("{name}/"))
}

/// Whether the model `first/rest` has the name of a part of the model `first`.
fn is_hidden(models: &[String], first: &str, rest: &str) -> bool {
    PARTS_OF_MODEL.contains(&rest) && models.iter().any(|model| model == first)
}
