//! Random operations on a store, and on a list that says what the store must hold.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use shardstore_fixtures::Model;

use super::disk::Loss;
use super::world::{EXTRA, Saved, World, edit, files_of, with_extra};
use super::{Case, seeds};
use crate::history::{History, select};
use crate::{CommitOptions, Error, ForgetOptions, GcOptions, Globs, Id, Retention, TagOptions};

const MODELS: [&str; 2] = ["a", "org/b"];

struct Run {
    rng: Rng,
    world: World,
    /// Oldest first, each with whether it is forgotten.
    revisions: Vec<(Saved, bool)>,
    tags: BTreeMap<(String, String), Id>,
    /// What `forget --files` has made of a revision.
    lighter: BTreeMap<Id, Id>,
    /// Every set of weights so far.
    weights: Vec<Model>,
    other: World,
    pushed: Vec<Saved>,
}

impl Run {
    fn live(&self) -> Vec<Saved> {
        self.revisions.iter().filter(|it| !it.1).map(|it| it.0.clone()).collect()
    }

    fn is_tagged(&self, saved: &Saved) -> bool {
        self.tags.values().any(|id| *id == saved.id)
    }

    fn set_forgotten(&mut self, id: Id, is_forgotten: bool) {
        self.revisions.iter_mut().find(|it| it.0.id == id).unwrap().1 = is_forgotten;
    }

    fn commit(&mut self) {
        let (seed, last) = (self.rng.u64(..), self.weights.last().unwrap());
        let weights = match self.rng.u8(..8) {
            0..3 => last.stepped(1.0, seed),
            3..5 => last.stepped(0.01, seed),
            5 => last.map(|it| it.cast(["BF16", "F16", "F32"][seed as usize % 3])),
            6 => self.rng.choice(&self.weights).unwrap().clone(),
            _ => self.rng.choice(&self.weights).unwrap().stepped(0.3, seed),
        };
        // A new split or a conversion makes recipes, and later steps are deltas on those.
        let files = match self.rng.u8(..6) {
            0..3 => files_of(&weights),
            3 => files_of(&weights.converted("F16")),
            _ => weights.split_among(self.rng.usize(2..4), self.rng.usize(..2)),
        };
        let files = if self.rng.u8(..3) == 0 { with_extra(files, seed % 2) } else { files };
        let live = self.live();
        let base = self.rng.choice(&live).filter(|_| seed % 5 == 0).map(Saved::name);
        let model = MODELS[usize::from(self.rng.u8(..4) == 0)];
        // The message keeps two revisions from ever being one.
        let options = CommitOptions { base, message: seed.to_string(), ..Default::default() };
        self.revisions.push((self.world.try_commit(model, &files, &options).unwrap(), false));
        self.weights.push(weights);
    }

    fn tag_or_untag(&mut self, saved: &Saved) {
        let (store, name) = (self.world.store(), format!("t{}", self.rng.u8(..2)));
        let key = (saved.model.clone(), name.clone());
        if self.tags.remove(&key).is_some() && self.rng.bool() {
            store.untag(&saved.model, &name).unwrap();
        } else {
            let force = TagOptions { force: true, expect: None };
            store.tag(&store.resolve(&saved.name()).unwrap(), &name, &force).unwrap();
            self.tags.insert(key, saved.id);
        }
    }

    fn forget(&mut self, saved: &Saved, only_extra: bool) {
        let files = Globs::new(only_extra.then_some(EXTRA)).unwrap();
        let options = ForgetOptions { files, ..Default::default() };
        let report = match self.world.store().forget(&[saved.name()], &options) {
            Err(Error::Tagged { .. }) => return assert!(self.is_tagged(saved)),
            report => report.unwrap(),
        };
        assert!(!self.is_tagged(saved));
        let mut lighter = saved.clone();
        if only_extra && lighter.files.remove(EXTRA).is_none() {
            return assert!(report.forgotten.is_empty());
        }
        self.set_forgotten(saved.id, true);
        if only_extra {
            lighter.id = report.forgotten[0].replaced_by.unwrap();
            self.lighter.insert(saved.id, lighter.id);
            self.revisions.retain(|it| it.0.id != lighter.id);
            let at = self.revisions.iter().position(|it| it.0.id == saved.id).unwrap();
            // The two have one time, so their ids decide the order.
            self.revisions.insert(at + usize::from(lighter.id > saved.id), (lighter, false));
        }
    }

    fn keep_last(&mut self, model: &str, count: usize) {
        let retention = Retention { keep_last: Some(count), ..Default::default() };
        self.world.store().retain(model, &retention, &Default::default()).unwrap();
        for saved in self.live().iter().rev().filter(|it| it.model == model).skip(count) {
            let store = self.world.store();
            let mut tags = self.tags.keys().filter(|(of, _)| of == model);
            let was_tagged = tags.any(|(_, name)| {
                store.tag_log(model, name, Some(1)).unwrap()[0].from == Some(saved.id)
            });
            self.set_forgotten(saved.id, !self.is_tagged(saved) && !was_tagged);
        }
    }

    fn undo(&mut self) {
        let forgotten: Vec<_> = self.revisions.iter().filter(|it| it.1).collect();
        if let Some(saved) = self.rng.choice(forgotten).map(|it| it.0.clone()) {
            assert_eq!(self.world.store().unforget(&saved.name(), false).unwrap().len(), 1);
            self.set_forgotten(saved.id, false);
            for (other, is_forgotten) in &mut self.revisions {
                let is_lighter = self.lighter.get(&saved.id) == Some(&other.id);
                *is_forgotten |= is_lighter && !self.tags.values().any(|id| *id == other.id);
            }
        }
    }

    fn gc(&mut self) {
        let options = GcOptions { dry_run: false, thorough: self.rng.u8(..4) == 0, max_time: None };
        let report = self.world.store().gc(&options).unwrap_or_else(|error| {
            assert!(error.to_string().contains("its directory cannot be read"), "{error}");
            assert!(self.world.store().repair(false).unwrap().ok);
            self.world.store().gc(&options).unwrap()
        });
        assert_eq!(report.removed_revisions, self.revisions.len() - self.live().len());
        assert_eq!(report.stored_bytes, self.world.packs().values().sum::<u64>());
        self.revisions.retain(|it| !it.1);
    }

    fn push(&mut self, saved: &Saved) {
        self.world
            .store()
            .copy_to(&self.other.store(), &saved.name(), &Default::default())
            .unwrap();
        self.pushed.push(saved.clone());
        self.other.disk.cut_power(Loss::Everything);
        self.other.assert_sound(std::slice::from_ref(saved));
    }

    fn damage_and_heal(&mut self) {
        // Packs have random names, so their order would not follow the seed.
        let mut records = self.world.records();
        records.sort_by_key(|it| it.header.id);
        let Some(record) = self.rng.choice(&records).cloned() else { return };
        let path = self.world.object(&record.pack.key());
        match self.rng.u8(..4) {
            0 => fs::remove_file(path).unwrap(),
            1 => edit(&path, |bytes| bytes.truncate(record.offset as usize + 1)),
            _ => self.world.damage(record),
        }
        self.world.verify();
        if self.rng.u8(..3) == 0 {
            self.world.store().repair(false).unwrap();
        }
        // Forgotten revisions are healed too, as they may be brought back.
        for at in 0..self.revisions.len() {
            let (store, saved) = (self.world.store(), self.revisions[at].0.clone());
            let (history, slot) = select(&store.storage, &saved.name()).unwrap();
            if !store
                .verify_revision(&history.read(slot).unwrap(), crate::Depth::Metadata)
                .unwrap()
                .ok
            {
                let message = self.rng.u64(..).to_string();
                let options = CommitOptions { message, ..Default::default() };
                let healer = self.world.try_commit("good", &saved.files, &options).unwrap();
                self.world.forget(std::slice::from_ref(&healer));
                self.revisions.push((healer, true));
            }
        }
    }

    fn step(&mut self) -> &'static str {
        let live = self.live();
        let Some(saved) = self.rng.choice(&live).filter(|_| self.rng.u8(..5) > 1) else {
            self.commit();
            return "commit";
        };
        let (name, operation): (_, fn(&mut Self, &Saved)) = match self.rng.u8(..14) {
            0 => ("tag", Self::tag_or_untag),
            1..3 => ("forget", |run, saved| run.forget(saved, false)),
            3 => ("forget --files", |run, saved| run.forget(saved, true)),
            4..6 => ("keep last", |run, saved| run.keep_last(&saved.model, 3)),
            6 => ("undo", |run, _| run.undo()),
            7..10 => ("gc", |run, _| run.gc()),
            10 => ("repair", |run, _| assert!(run.world.store().repair(false).unwrap().ok)),
            11 => ("push", Self::push),
            _ => ("damage", |run, _| run.damage_and_heal()),
        };
        operation(self, saved);
        name
    }

    fn assert_agrees(&self) {
        let (live, mut tags) = (self.live(), BTreeMap::new());
        self.world.assert_sound(&live);
        for history in History::of_all_models(&self.world.store().storage).unwrap() {
            let expected = live.iter().filter(|it| it.model == history.model).map(|it| it.id);
            assert!(history.live().iter().map(|slot| slot.id).eq(expected));
            let pins = history.tags().unwrap().into_iter();
            tags.extend(pins.map(|(name, id)| ((history.model.clone(), name), id.unwrap())));
        }
        assert_eq!(tags, self.tags);
    }
}

#[test]
fn a_store_agrees_with_its_model() {
    for seed in seeds(4) {
        let (world, other, weights) = (World::new(), World::new(), vec![Model::new(seed, 1, 32)]);
        let (revisions, tags, lighter, pushed) = Default::default();
        let mut run = Run {
            rng: Rng::with_seed(seed),
            world,
            revisions,
            tags,
            lighter,
            weights,
            other,
            pushed,
        };
        let mut case = Case(format!("seed {seed}"));
        let mut with_recipes = 0;
        for _ in 0..50 {
            case.0 = format!("{}, {}", case.0, run.step());
            run.world.disk.cut_power(Loss::Everything);
            run.assert_agrees();
            with_recipes +=
                usize::from(run.world.records().iter().any(|it| it.header.sources.is_some()));
        }
        assert!(with_recipes > 0);
        run.other.assert_holds(&run.pushed);
    }
}
