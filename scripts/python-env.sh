# Source this after scripts/env.sh. It sets PYTHON to an interpreter that has what the Python tests
# and the benchmark need, installed once in the build cache. SHARDSTORE_PYTHON names your own instead.
# shellcheck shell=bash

# Makes the folder $1 of the build cache an environment with torch, from conda-forge if possible.
python_with_torch() {
    local prefix="$SHARDSTORE_BUILD_CACHE/$1" torch=2.13.0
    conda_environment "$1" python=3.12 pip "pytorch-cpu=$torch" && return
    echo "Making a virtual environment in $prefix. With micromamba on the PATH, it is far smaller." >&2
    rm -rf "$prefix"
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv || return
    python3 -m venv "$prefix" && "$prefix/bin/python" -m pip install -q "torch==$torch" >&2 &&
        touch "$prefix/.ready"
}

use_python() {
    if [ -n "${SHARDSTORE_PYTHON:-}" ]; then
        PYTHON=$SHARDSTORE_PYTHON
        return
    fi
    local name=python-1 # A new name for each change of torch's version.
    local prefix="$SHARDSTORE_BUILD_CACHE/$name"
    local packages=(
        accelerate==1.16.0 blake3==1.0.12 deepspeed==0.20.3 gguf==0.19.0 hf_xet==1.8.2 huggingface_hub==2.8.0
        lightning==2.6.6 matplotlib==3.11.2 'maturin[patchelf]==1.16.0' ml_dtypes==0.7.0
        mypy==2.5.0 pytest==9.2.0 ruff==0.17.8 safetensors==0.8.0 transformers==5.27.1
    )
    PYTHON="$prefix/bin/python"
    [ "$(cat "$prefix/.packages" 2>/dev/null)" = "${packages[*]}" ] && return
    python_with_torch "$name" || return
    echo "Installing ${packages[*]}" >&2
    "$PYTHON" -m pip install -q --root-user-action=ignore "${packages[@]}" >&2 &&
        echo "${packages[*]}" >"$prefix/.packages"
}

use_python && export PYTHON
