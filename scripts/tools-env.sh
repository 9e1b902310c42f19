# Source this after scripts/env.sh. Each `use_` function installs a tool into the build cache, unless it
# is there, and sets the variable that names it. Those that need $PYTHON also need scripts/python-env.sh.
# shellcheck shell=bash

# Makes the folder $2 of the build cache an environment of the interpreter $1, with these packages.
python_environment() {
    local python=$1 prefix=$SHARDSTORE_BUILD_CACHE/$2
    shift 2
    if ! "$prefix/bin/python" -c '' 2>/dev/null || [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ]; then
        echo "Installing $*" >&2
        "$python" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        "$python" -m venv --clear "$prefix"
        "$prefix/bin/python" -m pip install -q "$@" >&2
        echo "$*" >"$prefix/.packages"
    fi
}

# The tests' own build of the command, as any other would compile the libraries again.
use_test_binary() {
    [ -z "${SHARDSTORE_BIN:-}" ] || return 0
    cargo test --locked --workspace --test cli --no-run
    SHARDSTORE_BIN=$(realpath "${CARGO_TARGET_DIR:-target}/debug/shardstore")
    export SHARDSTORE_BIN
}

use_packaging_tools() {
    python_environment python3 packaging auditwheel==6.8.2 maturin==1.16.0 uv==0.13.8 wheel==0.48.0
    PACKAGING=$SHARDSTORE_BUILD_CACHE/packaging/bin
}

# glibc 2.17, and the archives that conda-forge's RocksDB needs in a static link, with their licences.
use_manylinux() {
    local platform=linux-64 name=manylinux-1 # A new name for each change of what it holds.
    local package source
    [ "$(uname -m)" != aarch64 ] || platform=linux-aarch64
    export MANYLINUX=$SHARDSTORE_BUILD_CACHE/$name
    if ! conda_environment $name "sysroot_$platform=2.17" "libstdcxx-devel_$platform>=14" \
        lz4-c-static zlib zstd-static; then
        echo "The manylinux libraries come from conda-forge. Put micromamba on the PATH, then try again." >&2
        return 2
    fi
    mkdir -p "$MANYLINUX/licences"
    for package in lz4 zlib; do
        [ ! -s "$MANYLINUX/licences/$package" ] || continue
        source=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$MANYLINUX/conda-meta/$package"-*.json)
        find "$source/info/licenses" -type f -exec cat {} + >"$MANYLINUX/licences/$package"
    done
}

# transformers needs the 2.x client, so 1.x gets an environment of its own.
use_old_hub_client() {
    python_environment "$PYTHON" hub-client-1 huggingface_hub==1.33.0 pytest==9.2.0
    OLD_HUB_CLIENT=$SHARDSTORE_BUILD_CACHE/hub-client-1/bin
}

# Without micromamba there is no llama.cpp, and its tests are skipped.
use_llama_cpp() {
    if conda_environment llama.cpp 'llama.cpp=9222=cpu*'; then
        export LLAMA_CPP_BIN=$SHARDSTORE_BUILD_CACHE/llama.cpp/bin
    fi
}

use_model_signing() {
    command -v openssl >/dev/null || install_packages openssl
    # The package imports certifi and pyopenssl without asking for them.
    python_environment "$PYTHON" model-signing \
        certifi==2026.10.19.post1 model-signing==1.1.1 pyopenssl==26.5.1 pytest==9.2.0
    export MODEL_SIGNING_BIN=$SHARDSTORE_BUILD_CACHE/model-signing/bin
}

use_browser() {
    local version=1.66.1
    if [ -z "${CHROMIUM:-}" ]; then
        command -v chromium >/dev/null || install_packages chromium
        CHROMIUM=$(command -v chromium)
    fi
    export CHROMIUM PLAYWRIGHT=$SHARDSTORE_BUILD_CACHE/playwright-$version
    if [ ! -e "$PLAYWRIGHT/.ready" ]; then
        rm -rf "$PLAYWRIGHT"
        "$PYTHON" -m pip install -q --root-user-action=ignore --target "$PLAYWRIGHT" playwright==$version
        touch "$PLAYWRIGHT/.ready"
    fi
}

use_filesystem_tools() {
    { command -v mkfs.xfs && command -v mkfs.btrfs; } >/dev/null || install_packages xfsprogs btrfs-progs
}
