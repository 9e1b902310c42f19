//! Tests of the invariants under failing disks, power cuts, damage and other processes.
//!
//! `SHARDSTORE_SEED` picks other random cases, and `SHARDSTORE_SOAK` multiplies their number.

mod at_hand;
mod crashes;
mod cron;
mod disk;
mod follow;
mod gc;
mod healing;
mod history;
mod lab;
mod leases;
mod network;
mod parity;
mod recipes;
mod retention;
mod rot;
mod sequences;
mod sharing;
mod simulation;
mod upgrade;
mod verify;
mod world;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|value| value.parse().expect("a number"))
}

/// One seed for each of `count` cases, or for more in a long run.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = number_from("SHARDSTORE_SEED").unwrap_or(0) << 24;
    first..first + count * number_from("SHARDSTORE_SOAK").unwrap_or(1)
}

/// Says which case it was, if the test fails while this lives.
struct Case(String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the case: {}", self.0);
        }
    }
}
