# shellcheck shell=bash
# What the scripts share: the packages that each needs, by their Debian names, and the build.
# shellcheck disable=SC2034  # The scripts use these variables.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$source_dir/build

build_packages=(
  g++ gfortran cmake ninja-build pkg-config
  libzstd-dev libxxhash-dev libelf-dev libunwind-dev zlib1g-dev liblzma-dev
  libcli11-dev nlohmann-json3-dev
)
test_build_packages=(libgtest-dev libgmock-dev librapidcheck-dev)
# The programs that the system tests checkpoint, and the tools that they use.
test_packages=(
  python3-pytest python3-pytest-xdist python3-numpy libopenblas0-pthread
  python3-h5py python3-joblib make strace libfuse3-dev
  bc perl sqlite3 xz-utils libjemalloc2 r-base-core nodejs default-jdk-headless
  mpich libmpich-dev openmpi-bin libopenmpi-dev lammps
  slurmctld slurmd slurm-client munge iproute2 procps util-linux mount e2fsprogs
  qemu-system-x86 busybox-static cpio golang-go musl-tools rustc
  clang libclang-rt-dev gcc-multilib gdb file git dpkg-dev binutils groff-base environment-modules
)
lint_packages=(clang-format clang-tidy shellcheck mypy python3-matplotlib)
# The distribution's pytest belongs to its own Python, which may not be first on the PATH.
python=/usr/bin/python3

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "$0: $*" >&2
  exit 1
}

# shellcheck source=scripts/apt.sh
source "$source_dir/scripts/apt.sh"
# shellcheck source=scripts/conda.sh
source "$source_dir/scripts/conda.sh"

# Provides the named Debian packages: from apt where that is possible, and otherwise their
# counterparts from conda-forge.
install_packages() {
  local package missing=()
  # A build that began with conda's compiler has to go on with it.
  if grep -qsF "$conda_dir/" "$build_dir/CMakeCache.txt"; then
    use_conda "$@"
    return
  fi
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  if command -v apt-get >/dev/null && has_root; then
    apt_install "${missing[@]}"
  elif find_conda >/dev/null; then
    rm -rf "$build_dir/CMakeCache.txt" "$build_dir/CMakeFiles"
    use_conda "$@"
  elif ! command -v apt-get >/dev/null; then
    echo "There is neither apt nor conda here, so nothing is installed. If the build fails, put" \
      "micromamba, mamba or conda on the PATH, or install these yourself: $(conda_names "$@")" >&2
  elif [[ -t 0 ]] && command -v sudo >/dev/null && sudo --validate; then
    apt_install "${missing[@]}"
  else
    fail "put micromamba, mamba or conda on the PATH, or ask root to run:" \
      "apt-get install ${missing[*]}"
  fi
}

# configure DIRECTORY [CMAKE OPTION...]
configure() {
  local directory=$1 generator=()
  shift
  if [[ ! -e $directory/CMakeCache.txt ]] && command -v ninja >/dev/null; then generator=(-G Ninja); fi
  cmake -S "$source_dir" -B "$directory" --log-level=WARNING "${generator[@]}" "$@"
}

# build DIRECTORY [CMAKE OPTION...]
build() {
  say "Building in ${1#"$source_dir"/}"
  configure "$@"
  cmake --build "$1" --parallel "$(nproc)"
}

# system_tests BUILD_DIRECTORY [PYTEST ARGUMENT...]
system_tests() (
  cd "$source_dir" || exit
  # Slurm's daemons and ip are in sbin.
  PATH=$PATH:/usr/sbin:/sbin TEST_BUILD_DIR=$1 \
    "$python" -m pytest -q --numprocesses="${TEST_WORKERS:-2}" --dist=loadgroup "${@:2}"
)
