//! How RocksDB is set up: small, quiet, and bounded in memory whatever it holds.

use std::path::Path;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompactionStyle, DBCompressionType, Env,
    InfoLogger, LogLevel, Options, WriteOptions,
};

use crate::{Error, Result};

/// Stands for the path of a database that is on no disk.
pub(crate) const IN_MEMORY: &str = "(memory)";

pub(crate) fn options() -> Options {
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(&Cache::new_lru_cache(48 << 20));
    tables.set_bloom_filter(10.0, false);
    tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    tables.set_partition_filters(true);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&tables);
    // Keys and values are hashes, and an index must open in a build that lacks a compressor.
    options.set_compression_type(DBCompressionType::None);
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_level_zero_file_num_compaction_trigger(6);
    options.set_write_buffer_size(24 << 20);
    // A secondary that keeps every file open can still read those that a primary deletes.
    options.set_max_open_files(-1);
    options.set_max_file_opening_threads(1);
    options.set_manifest_preallocation_size(0);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_info_logger(InfoLogger::new_callback_logger(LogLevel::Fatal, |_, _| {}));
    options
}

/// A database in memory, for when every disk is full. That is just when `gc` is needed.
pub(crate) fn in_memory() -> Result<DB> {
    let open = || {
        let mut options = options();
        options.set_env(&Env::mem_env()?);
        // The bindings first create the folder on the real disk, so name one that exists.
        DB::open(&options, "/dev")
    };
    open().map_err(|cause| failure(IN_MEMORY.as_ref(), cause))
}

/// RocksDB holds only caches and working notes here, so it needs no write-ahead log.
pub(crate) fn unlogged() -> WriteOptions {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    options
}

pub(crate) fn failure(path: &Path, detail: impl ToString) -> Error {
    Error::Index { path: path.to_owned(), detail: detail.to_string() }
}
