// The functions of RocksDB's C API that shardstore calls, and that Debian's and Ubuntu's older
// versions lack. scripts/env.sh compiles the ones that are needed. Nothing here is in a wheel.

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>

#include <rocksdb/db.h>
#include <rocksdb/env.h>

// RocksDB's headers hide what its C handles hold, so these must match its `db/c.cc`.
struct rocksdb_t {
    rocksdb::DB* rep;
};
struct rocksdb_logger_t {
    std::shared_ptr<rocksdb::Logger> rep;
};

extern "C" {

#ifdef LACKS_logger_create_callback_logger
// shardstore sets a logger only to keep RocksDB from writing a log file, so this one drops each line.
rocksdb_logger_t* rocksdb_logger_create_callback_logger(int level, void*, void*) {
    struct Silent : rocksdb::Logger {
        using Logger::Logger;
        void Logv(const char*, va_list) override {}
    };
    return new rocksdb_logger_t{std::make_shared<Silent>(rocksdb::InfoLogLevel(level))};
}
#endif

#ifdef LACKS_logger_destroy
void rocksdb_logger_destroy(rocksdb_logger_t* logger) { delete logger; }
#endif

#ifdef LACKS_wait_for_compact
// shardstore sets none of the options.
void* rocksdb_wait_for_compact_options_create() { return std::malloc(1); }
void rocksdb_wait_for_compact_options_destroy(void* options) { std::free(options); }

void rocksdb_wait_for_compact(rocksdb_t* db, void*, char** error) {
    auto count = [db](const char* property) {
        uint64_t value = 0;
        db->rep->GetIntProperty(property, &value);
        return value;
    };
    // A compaction can stay pending for ever, if RocksDB finds no files that are worth merging.
    for (int idle_ms = 0; idle_ms < 20; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        bool is_pending = count("rocksdb.compaction-pending");
        bool is_running = count("rocksdb.num-running-compactions");
        if (!is_pending && !is_running) break;
        idle_ms = is_running ? 0 : idle_ms + 1;
    }
    if (count("rocksdb.background-errors")) *error = strdup("a compaction failed");
}
#endif

#ifdef LACKS_write_buffer_manager_destroy
// The bindings link this, but nothing can call it, since such a RocksDB cannot create a manager.
void rocksdb_write_buffer_manager_destroy(void*) { std::abort(); }
#endif
}
