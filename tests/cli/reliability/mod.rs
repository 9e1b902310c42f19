//! Kills, crowds and damage, with the real binary. Faults of the disk are injected in the library's
//! own tests. `SHARDSTORE_SEED` and `SHARDSTORE_SOAK` work here as they do there.

mod crowd;
mod kills;
mod upkeep;

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().expect("a number"))
}

fn seed() -> u64 {
    number_from("SHARDSTORE_SEED", 0)
}

fn scaled(count: u64) -> u64 {
    count * number_from("SHARDSTORE_SOAK", 1)
}
