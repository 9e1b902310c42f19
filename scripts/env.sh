# Source this before cargo: `. scripts/env.sh`. It gets libclang if that is missing, and points the
# build at a RocksDB that is kept outside target/, so that it is fetched or compiled once.
# shellcheck shell=bash

SHARDSTORE_BUILD_CACHE="${SHARDSTORE_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardstore-build}"
DEBIAN_ROCKSDB=$SHARDSTORE_BUILD_CACHE/rocksdb-debian-1 # A new name for each change of the additions.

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

# Runs the apt command $2 with its lists and downloads in the folder $1, for which it needs no root.
private_apt() {
    mkdir -p "$1/apt/lists/partial" "$1/apt/archives/partial"
    "$2" -o Dir::State::Lists="$1/apt/lists" -o Dir::Cache="$1/apt" -o Debug::NoLocking=true \
        -o APT::Sandbox::User="$(id -un)" "${@:3}"
}

# Unpacks Debian packages into the folder $1, with whatever they need that the system lacks. Their
# shared libraries are linked into its `lib`. `private_apt "$1" apt-get update` must have run.
unpack_packages() {
    local prefix=$1 package
    shift
    private_apt "$prefix" apt-get install -qq --download-only --reinstall --no-install-recommends \
        "$@" >&2 || return
    for package in "$prefix"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$prefix/files" || return
    done
    rm -rf "$prefix/apt"
    mkdir -p "$prefix/lib"
    find "$prefix/files" -name 'lib*.so.*' -xtype f -exec ln -sf -t "$prefix/lib" {} +
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
        [ -n "$(find /usr/lib/llvm-*/lib /usr/lib64 /usr/lib -maxdepth 1 -name 'libclang.so*' 2>/dev/null)" ]
}

# The rocksdb crate needs libclang to read RocksDB's header.
use_libclang() {
    local prefix=$SHARDSTORE_BUILD_CACHE/libclang
    has_libclang && return
    if [ "$(id -u)" = 0 ] || ! command -v apt-get >/dev/null; then
        install_packages libclang-dev
        return
    fi
    if [ ! -e "$prefix/.ready" ]; then
        echo "Fetching libclang with apt, into $prefix" >&2
        rm -rf "$prefix"
        private_apt "$prefix" apt-get update -qq >&2 && unpack_packages "$prefix" libclang1 &&
            touch "$prefix/.ready" || return
    fi
    export LIBCLANG_PATH=$prefix/lib LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    # In this folder libclang would not find the standard headers that come with a compiler.
    BINDGEN_EXTRA_CLANG_ARGS="-isystem $(cc -print-file-name=include)"
    export BINDGEN_EXTRA_CLANG_ARGS
}

# Unpacks Debian's or Ubuntu's RocksDB into the folder $1, and adds the functions that it lacks.
fetch_debian_rocksdb() {
    local prefix=$1 oldest=7.8 runtime library include=$1/files/usr/include name lacking=()
    [ -e "$prefix/.ready" ] && return
    command -v apt-get >/dev/null || return
    echo "Fetching RocksDB with apt, into $prefix" >&2
    rm -rf "$prefix"
    private_apt "$prefix" apt-get update -qq >&2 || return
    runtime=$(private_apt "$prefix" apt-cache depends librocksdb-dev | grep -o 'librocksdb[0-9].*')
    if ! dpkg --compare-versions "${runtime#librocksdb}" ge "$oldest"; then
        echo "apt has no RocksDB of version $oldest or later." >&2
        return 1
    fi
    unpack_packages "$prefix" librocksdb-dev "$runtime" || return
    library=$(find "$prefix/lib" -name 'librocksdb.so.*' -print -quit)

    for name in logger_create_callback_logger logger_destroy wait_for_compact \
        write_buffer_manager_destroy; do
        grep -qw "rocksdb_$name" "$include/rocksdb/c.h" || lacking+=("-DLACKS_$name")
    done
    c++ -std=c++20 -O1 -fno-rtti -fPIC -shared -I "$include" "${lacking[@]}" \
        "$(dirname "${BASH_SOURCE[0]}")/rocksdb-additions.cc" -Wl,--no-as-needed "$library" \
        -Wl,-rpath,"$prefix/lib",--disable-new-dtags,-soname,librocksdb-additions.so \
        -o "$prefix/lib/librocksdb-additions.so" || return
    # This linker script makes `-lrocksdb` mean both.
    printf 'INPUT("%s" "%s")\n' "$library" "$prefix/lib/librocksdb-additions.so" \
        >"$prefix/lib/librocksdb.so"
    touch "$prefix/.ready"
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

# Links the shared RocksDB in the folder $1. Any $2 is appended to the linker's options.
link_shared_rocksdb() {
    local flags="-C link-arg=-Wl,-rpath,$1${2:-}"
    export ROCKSDB_LIB_DIR=$1
    export RUSTFLAGS="${RUSTFLAGS:+$RUSTFLAGS }$flags"
    export RUSTDOCFLAGS="${RUSTDOCFLAGS:+$RUSTDOCFLAGS }$flags"
}

use_rocksdb() {
    local version=11.8.1
    local compiled=$SHARDSTORE_BUILD_CACHE/rocksdb-$version-static
    [ -n "${ROCKSDB_LIB_DIR:-}" ] && return
    if conda_environment "rocksdb-$version" "rocksdb=$version"; then
        link_shared_rocksdb "$SHARDSTORE_BUILD_CACHE/rocksdb-$version/lib"
    elif [ ! -e "$compiled/librocksdb.a" ] && fetch_debian_rocksdb "$DEBIAN_ROCKSDB"; then
        # The old kind of search path also holds for the libraries that RocksDB itself needs.
        link_shared_rocksdb "$DEBIAN_ROCKSDB/lib" ,--disable-new-dtags
    else
        compile_rocksdb "$compiled" && export ROCKSDB_LIB_DIR=$compiled ROCKSDB_STATIC=1
    fi
}

# The Python module uses the stable ABI. Without this, each change of PATH would compile it again.
export PYO3_NO_PYTHON=1

use_libclang && use_rocksdb
