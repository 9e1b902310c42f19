# Source this before cargo: `. scripts/env.sh`. It installs libclang if that is missing, and
# points the build at a RocksDB that is kept outside target/, so that it is fetched or compiled once.
# shellcheck shell=bash

SHARDSTORE_BUILD_CACHE="${SHARDSTORE_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardstore-build}"

# Installs Debian packages, or prints the command that would.
install_packages() {
    local install="apt-get update -qq && apt-get install -y -qq $*"
    echo "Installing $*" >&2
    if command -v apt-get >/dev/null; then
        if [ "$(id -u)" = 0 ]; then
            DEBIAN_FRONTEND=noninteractive sh -c "$install" >&2 && return
        elif sudo -n true 2>/dev/null; then
            sudo DEBIAN_FRONTEND=noninteractive sh -c "$install" >&2 && return
        fi
    fi
    echo "Could not install $*. Run this, then try again:" >&2
    echo "    sudo sh -c '$install'" >&2
    return 1
}

# Installs conda-forge packages into the folder $1 of the build cache, unless they are there.
conda_environment() {
    local prefix="$SHARDSTORE_BUILD_CACHE/$1"
    shift
    [ -e "$prefix/.ready" ] && return
    command -v micromamba >/dev/null || return 1
    echo "Fetching $* from conda-forge" >&2
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 &&
        touch "$prefix/.ready"
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
        [ -n "$(find /usr/lib/llvm-*/lib /usr/lib64 /usr/lib -maxdepth 1 -name 'libclang.so*' 2>/dev/null)" ]
}

# Compiles the RocksDB that the rocksdb crate bundles, and keeps the library in the folder $1.
compile_rocksdb() {
    [ -e "$1/librocksdb.a" ] && return
    echo "Compiling RocksDB once, into $1. This takes about 35 CPU-minutes." >&2
    echo "With micromamba on the PATH, a prebuilt one is fetched instead." >&2
    cargo build --locked --release -p shardstore -p librocksdb-sys --target-dir "$1/target" &&
        cp "$1"/target/release/build/librocksdb-sys-*/out/librocksdb.a "$1/partial" &&
        mv "$1/partial" "$1/librocksdb.a" && rm -rf "$1/target"
}

use_rocksdb() {
    local version=11.8.1 flags
    [ -n "${ROCKSDB_LIB_DIR:-}" ] && return
    if conda_environment "rocksdb-$version" "rocksdb=$version"; then
        export ROCKSDB_LIB_DIR="$SHARDSTORE_BUILD_CACHE/rocksdb-$version/lib"
        flags="-C link-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
        export RUSTFLAGS="${RUSTFLAGS:+$RUSTFLAGS }$flags"
        export RUSTDOCFLAGS="${RUSTDOCFLAGS:+$RUSTDOCFLAGS }$flags"
    else
        compile_rocksdb "$SHARDSTORE_BUILD_CACHE/rocksdb-$version-static" || return
        export ROCKSDB_LIB_DIR="$SHARDSTORE_BUILD_CACHE/rocksdb-$version-static" ROCKSDB_STATIC=1
    fi
}

{ has_libclang || install_packages libclang-dev; } && use_rocksdb
