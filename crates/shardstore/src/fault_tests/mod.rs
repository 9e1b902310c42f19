//! Tests in which the disk fails, loses power or rots.
