"""The benchmark: shardstore beside its peers. `scripts/bench` runs it."""
