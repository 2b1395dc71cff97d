#!/bin/sh
# Records each model here, then verifies it on emulated ARM, with another torch release and BLAS.
#
#     benchmarks/arm.sh [DIRECTORY]
#
# With ONLY=trees it leaves out the networks, and torch. Compiling the trees' kernels there takes minutes.
# Needs Debian 12 with qemu-user-static, and no root. The ARM system (about 700 MB) is unpacked into
# DIRECTORY, by default build/arm, and kept for the next run. PYTHON names the interpreter that has poul.
set -eu

repository=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$repository/.venv/bin/python}
mkdir -p "${1:-$repository/build/arm}"
work=$(cd "${1:-$repository/build/arm}" && pwd)
qemu=$(command -v qemu-aarch64-static) || { echo "Install qemu-user-static first." >&2; exit 2; }

unpack_system() {
    mkdir -p "$work/apt/lists/partial" "$work/apt/cache/archives/partial" "$work/root"
    : >"$work/apt/status"
    set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o "Dir::State::lists=$work/apt/lists" -o "Dir::State::status=$work/apt/status" \
        -o "Dir::Cache=$work/apt/cache"
    apt-get "$@" update
    apt-get "$@" install --yes --download-only --no-install-recommends python3.11 libstdc++6
    for package in "$work"/apt/cache/archives/*.deb; do dpkg -x "$package" "$work/root"; done
}

install_wheels() {
    "$python" -m pip install --quiet --upgrade --target "$work/site" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --no-deps "$@"
}

arm() {
    OMP_NUM_THREADS=1 PYTHONPATH="$work/site:$repository" PYTHONPYCACHEPREFIX="$work/bytecode" \
        NUMBA_CACHE_DIR="$work/kernels" \
        "$qemu" -cpu neoverse-n1 -L "$work/root" "$work/root/usr/bin/python3.11" "$@"
}

if [ ! -e "$work/ready" ]; then
    unpack_system
    install_wheels numpy==2.2.6 numba==0.61.2 llvmlite==0.44.0 typing_extensions cffi cryptography msgpack \
        msgspec safetensors threadpoolctl click rich markdown-it-py mdurl pygments filelock
    touch "$work/ready"
fi
if [ "${ONLY:-}" != trees ] && [ ! -e "$work/site/torch" ]; then
    install_wheels torch==2.9.1 sympy mpmath==1.3.0
fi
[ -z "${SET_UP_ONLY:-}" ] || exit 0

cd "$repository"
rm -rf "$work/runs"
for learner in ${ONLY:-trees network}; do
    "$python" -m "tests.engine.$learner.elsewhere" record "$work/runs/$learner"
    arm -m "tests.engine.$learner.elsewhere" verify "$work/runs/$learner"
done
