//! Commands of several machines, interleaved request by request, paused past their leases and killed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use shardstore_fixtures::{Model, Tree};

use super::lab::{Lab, Process};
use super::world::{Saved, files_of, read, steps, with_extra};
use super::{Case, seeds};
use crate::history::History;
use crate::{Error, GcOptions, Id};

const MACHINES: usize = 4;

enum Command {
    Commit,
    Forget(Id),
    /// A push or an undo, with the count of forgets at its start unless one was under way.
    BringBack(Id, Option<usize>),
    Tag(Id),
    Gc,
}

#[derive(Default)]
struct Fate {
    forgets_begun: usize,
    forgets_ended: usize,
    must_stay: bool,
    is_tagged: bool,
}

struct Simulation {
    lab: Lab,
    rng: Rng,
    /// There are few, so that a commit often finds its chunks among the garbage.
    contents: Vec<Tree>,
    pushable: Vec<Saved>,
    running: [Option<(Command, Process<Option<Saved>>)>; MACHINES],
    known: Vec<Saved>,
    fates: HashMap<Id, Fate>,
    /// The revisions that have been read since a pack was last deleted.
    read_back: HashSet<Id>,
}

impl Simulation {
    fn new(seed: u64, deletes_in_one_step: bool) -> Self {
        let lab = Lab { deletes_in_one_step, ..Lab::new(seed % 2 == 1) };
        let mut contents: Vec<Tree> =
            steps(Model::new(seed, 1, 16), 4).iter().map(files_of).collect();
        contents.push(with_extra(contents[1].clone(), 1));
        let pushable = vec![lab.world.commit("pushed", &contents[2])];
        let (running, known, fates, read_back) = Default::default();
        Self {
            lab,
            rng: Rng::with_seed(seed),
            contents,
            pushable,
            running,
            known,
            fates,
            read_back,
        }
    }

    fn begin(&mut self, machine: usize) -> (Command, Process<Option<Saved>>) {
        let (lab, rng, machine) = (&self.lab, &mut self.rng, machine + 1);
        let settled = |fates: &HashMap<Id, Fate>, id| {
            let fate = fates.get(&id).map_or((0, 0), |it| (it.forgets_begun, it.forgets_ended));
            (fate.0 == fate.1).then_some(fate.0)
        };
        let is_live = |it: &&Saved| self.fates[&it.id].must_stay && !self.fates[&it.id].is_tagged;
        let live = rng.choice(Vec::from_iter(self.known.iter().filter(is_live))).cloned();
        let recent = rng.choice(self.known.iter().rev().take(4).collect::<Vec<_>>()).cloned();
        match (rng.u32(..20), live, recent) {
            (..6, Some(saved), _) => {
                let fate = self.fates.entry(saved.id).or_default();
                (fate.forgets_begun, fate.must_stay) = (fate.forgets_begun + 1, false);
                let name = saved.name();
                let process =
                    lab.start(machine, |it| it.forget(&[name], &Default::default()).map(|_| None));
                (Command::Forget(saved.id), process)
            }
            (6..12, ..) => {
                let max_time = (rng.u32(..4) == 0).then_some(Duration::ZERO);
                let options = GcOptions { thorough: rng.u32(..4) == 0, max_time, dry_run: false };
                let gc = move |store: &crate::Store| {
                    assert_eq!(store.gc(&options)?.damaged, Vec::<String>::new());
                    Ok(None)
                };
                (Command::Gc, lab.start(machine, gc))
            }
            (12..14, ..) => {
                let (saved, source) = (self.pushable[0].clone(), lab.world.store());
                let command = Command::BringBack(saved.id, settled(&self.fates, saved.id));
                let push = move |to: &_| {
                    source.copy_to(to, &saved.name(), &Default::default()).map(|_| Some(saved))
                };
                (command, lab.start(machine, push))
            }
            (14, _, Some(saved)) if rng.bool() => {
                let (id, tag) = (saved.id, format!("t{}", rng.u32(..)));
                let tag = move |it: &crate::Store| {
                    it.tag(&it.resolve(&saved.name())?, &tag, &Default::default()).map(|_| None)
                };
                (Command::Tag(id), lab.start(machine, tag))
            }
            (14 | 15, _, Some(saved)) => {
                let command = Command::BringBack(saved.id, settled(&self.fates, saved.id));
                (
                    command,
                    lab.start(machine, move |it| it.unforget(&saved.name(), false).map(|_| None)),
                )
            }
            _ => {
                let files = rng.choice(&self.contents).unwrap().clone();
                let (folder, model) = (lab.world.folder_of(&files), ["a", "b"][rng.usize(..2)]);
                // With a message of its own, it never passes for a revision that is being forgotten.
                let options =
                    crate::CommitOptions { message: rng.u64(..).to_string(), ..Default::default() };
                let commit = move |it: &crate::Store| {
                    let id = it.commit(folder, model, &options)?.revision;
                    Ok(Some(Saved { model: model.into(), id, files }))
                };
                (Command::Commit, lab.start(machine, commit))
            }
        }
    }

    fn end(&mut self, command: Command, process: Process<Option<Saved>>) -> Result<(), String> {
        let saved = match process.finish() {
            Ok(saved) => saved,
            Err(Error::LockLost) => return Ok(()),
            Err(
                Error::BeingCollected { .. }
                | Error::UnknownRevision { .. }
                | Error::UnknownModel { .. }
                | Error::Forgotten { .. }
                | Error::Tagged { .. },
            ) if !matches!(command, Command::Commit | Command::Gc) => return Ok(()),
            Err(error) => return Err(format!("a command failed: {error}")),
        };
        if let Some(saved) = saved {
            self.fates.entry(saved.id).or_default().must_stay |= matches!(command, Command::Commit);
            self.known.push(saved);
        }
        match command {
            Command::Forget(id) => self.fates.entry(id).or_default().forgets_ended += 1,
            Command::Tag(id) => self.fates.entry(id).or_default().is_tagged = true,
            Command::BringBack(id, forgets) => {
                let fate = self.fates.entry(id).or_default();
                fate.must_stay |= forgets == Some(fate.forgets_begun);
            }
            Command::Commit | Command::Gc => {}
        }
        Ok(())
    }

    /// Every revision that anyone can see is whole, and every one that was promised can be seen.
    fn check(&mut self) -> Result<(), String> {
        let deletes_pack = |request: &String| request.starts_with("DELETE packs/");
        if self.lab.server.take_log().iter().any(deletes_pack) {
            self.read_back.clear();
        }
        let (store, mut live) = (self.lab.store(), HashSet::new());
        for history in History::of_all_models(&store.storage).unwrap() {
            for slot in history.live() {
                live.insert(slot.id);
                if self.read_back.insert(slot.id) {
                    let name = format!("{}@{}", history.model, slot.id);
                    let files =
                        read(&store, &name).map_err(|error| format!("lost {name}: {error}"))?;
                    assert!(self.contents.contains(&files));
                }
            }
        }
        let is_lost =
            |(id, fate): &(&Id, &Fate)| (fate.must_stay || fate.is_tagged) && !live.contains(id);
        self.fates.iter().find(is_lost).map_or(Ok(()), |(id, _)| Err(format!("lost {id}")))
    }

    fn run(mut self, turns: usize) -> Result<(), String> {
        let mut asleep_until = [0; MACHINES];
        for turn in 0..turns {
            let machine = self.rng.usize(..MACHINES);
            if asleep_until[machine] > turn {
                continue;
            }
            let (command, process) =
                self.running[machine].take().unwrap_or_else(|| self.begin(machine));
            // The requests that matter most are few, so it often stops just before one of them.
            let moments = [
                "DELETE packs",
                "DELETE models",
                "PUT models",
                "PUT intents",
                "PUT locks/ret",
                "PUT packs",
            ];
            let moment = self.rng.choice(moments).filter(|_| self.rng.u32(..3) > 0);
            let halt = move |request: &str| moment.is_some_and(|it| request.starts_with(it));
            match (process.client.run(self.rng.u64(1..150), halt), self.rng.u32(..20)) {
                (true, _) => self.end(command, process)?,
                (false, 0) => drop(process),
                (false, luck) => {
                    asleep_until[machine] = turn + if luck < 4 { self.rng.usize(..30) } else { 0 };
                    self.running[machine] = Some((command, process));
                }
            }
            match self.rng.u32(..25) {
                0 => self.lab.let_leases_lapse(),
                1 => _ = self.lab.server.deliver_one(&mut self.rng),
                _ => {}
            }
            self.check()?;
        }
        // No `unlock` is needed after all this, and no garbage stays for ever.
        self.running = Default::default();
        while {
            self.lab.gc();
            self.check()?;
            self.lab.server.deliver_one(&mut self.rng)
        } {}
        self.lab.gc();
        self.read_back.clear();
        self.check()?;
        self.lab.assert_sound(&[]);
        let mut locks = self.lab.server.keys("locks");
        locks.retain(|key| !key.contains("awaited"));
        assert_eq!(locks, Vec::<String>::new());
        Ok(())
    }
}

#[test]
fn nothing_is_lost_however_commands_interleave() {
    for seed in seeds(4) {
        let _case = Case(format!("seed {seed}"));
        Simulation::new(seed, false).run(160).unwrap();
    }
}

#[test]
fn it_notices_a_gc_that_does_not_wait_for_writers() {
    let failure = (0..200).find_map(|seed| Simulation::new(seed, true).run(160).err());
    assert!(failure.is_some());
}
