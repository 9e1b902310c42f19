use std::sync::mpsc;

use shardstore::Settings;

use super::*;

/// A result whose weight is the given number.
struct Load(usize);

impl Outcome for Load {
    const ROOM: usize = 10;

    fn weight(&self) -> usize {
        self.0
    }
}

fn store() -> Store {
    Store::open("never-touched", &Settings::default()).unwrap()
}

fn outcome(job: &Job<Load>) -> Option<usize> {
    match job.wait(Instant::now() + Duration::from_secs(600)) {
        State::Done(load) => Some(load.0),
        _ => None,
    }
}

#[test]
fn a_job_runs_once_for_all_and_others_wait_their_turn() {
    let (jobs, store, (open, gate)) = (Jobs::default(), store(), mpsc::channel());
    let first = jobs.ask("a", &store, move |_, _| Ok(Load(gate.recv().unwrap())));
    let (same, other) =
        (jobs.ask("a", &store, |_, _| Ok(Load(2))), jobs.ask("b", &store, |_, _| Ok(Load(3))));
    assert!(matches!(other.wait(Instant::now()), State::Pending(it) if !it.has_begun));
    open.send(1).unwrap();
    assert_eq!([&first, &same, &other].map(|job| outcome(job)), [1, 1, 3].map(Some));
}

#[test]
fn old_results_make_room_and_failures_are_tried_again() {
    let (jobs, store) = (Jobs::default(), store());
    let ask = |key, weight| outcome(&jobs.ask(key, &store, move |_, _| Ok(Load(weight))));
    assert_eq!([ask("a", 6), ask("b", 7), ask("c", 1)], [6, 7, 1].map(Some));
    assert_eq!([ask("b", 0), ask("a", 0)], [7, 0].map(Some));
    assert_eq!(outcome(&jobs.ask("d", &store, |_, _| Err(Error::LockLost))), None);
    assert_eq!(ask("d", 4), Some(4));
}

#[test]
fn a_job_that_nobody_waits_for_is_stopped() {
    let (jobs, (begun, has_begun)) = (Jobs::default(), mpsc::channel());
    let job = jobs.ask("a", &store(), move |_, watch| {
        begun.send(()).unwrap();
        while !watch.is_cancelled() {
            std::thread::yield_now();
        }
        Ok(Load(5))
    });
    has_begun.recv().unwrap();
    drop(jobs);
    assert!(matches!(job.wait(Instant::now()), State::Done(_)));
}
