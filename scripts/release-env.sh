# Source this after scripts/env.sh. Its functions build a released commit from git's history, in the
# folder release-COMMIT of the build cache.
# shellcheck shell=bash

# Runs cargo on the source of the commit $1, and leaves that folder's `source` and `target`.
cargo_in_release() {
    local commit=$1 release=$SHARDSTORE_BUILD_CACHE/release-$1 part
    shift
    rm -rf "$release/source" "$release/target"
    mkdir -p "$release/source" "$release/target/debug"
    git archive "$commit" | tar -x -C "$release/source"
    # The release's own tests are not needed.
    echo '//! Left out.' >"$release/source/tests/cli/main.rs"

    # The dependencies that are compiled already serve again. They are copied, because in one target
    # folder cargo would take the release's crates and today's for the same ones.
    for part in "${CARGO_TARGET_DIR:-target}"/debug/{.fingerprint,build,deps}; do
        [ -d "$part" ] || continue
        mkdir "$release/target/debug/${part##*/}"
        find "$part" -mindepth 1 -maxdepth 1 ! -name '*shardstore*' \
            -exec cp -a -t "$release/target/debug/${part##*/}" {} +
    done
    (cd "$release/source" && CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=$release/target cargo "$@")
}

# Tells the tests which release to run: the commit $1, whose binary is built the first time.
use_release() {
    local release=$SHARDSTORE_BUILD_CACHE/release-$1
    if [ ! -x "$release/shardstore" ]; then
        # A build for the tests asks the same features of the dependencies as today's did.
        cargo_in_release "$1" test --locked --workspace --test cli --no-run
        mv "$release/target/debug/shardstore" "$release/shardstore"
        rm -rf "$release/target"
    fi
    export SHARDSTORE_RELEASE=$1 SHARDSTORE_RELEASE_BIN=$release/shardstore
}
