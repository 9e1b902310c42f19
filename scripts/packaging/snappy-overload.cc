// conda-forge's RocksDB calls this overload, which the Snappy in the librocksdb-sys crate lacks.

#include "snappy/snappy.h"

namespace snappy {
size_t Compress(Source* reader, Sink* writer) { return Compress(reader, writer, CompressionOptions{}); }
}
