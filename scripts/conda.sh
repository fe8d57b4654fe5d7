# shellcheck shell=bash
# Installs packages from conda-forge into build/conda, which needs no root.
# shellcheck disable=SC2034,SC2154  # common.sh shares its variables with this file.

conda_dir=$build_dir/conda
uses_conda=

# What stands in for each Debian package. A test that needs any other package skips. Programs built
# with this compiler run on glibc 2.28 and later.
declare -A conda_counterparts=(
  [g++]='gcc=13 gxx=13 binutils sysroot_linux-64=2.28' [gfortran]='gfortran=13'
  [cmake]=cmake [ninja-build]=ninja [pkg-config]=pkg-config
  [libzstd-dev]='zstd zstd-static' [libxxhash-dev]=xxhash [libelf-dev]=elfutils
  [libunwind-dev]=libunwind [zlib1g-dev]=zlib [liblzma-dev]='liblzma-devel liblzma-static'
  [libcli11-dev]='cli11=2.4' [nlohmann-json3-dev]=nlohmann_json
  [libgtest-dev]=gtest [librapidcheck-dev]=rapidcheck
  [python3-pytest]='python=3.11 pytest' [python3-pytest-xdist]=pytest-xdist
  [python3-numpy]=numpy [python3-h5py]=h5py [python3-joblib]=joblib [python3-matplotlib]=matplotlib-base
  [make]=make [bc]=bc [perl]=perl [sqlite3]='sqlite>=3.40'
  [xz-utils]=xz [git]=git [jq]=jq [patchelf]=patchelf
)

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

conda_names() {
  local package
  for package; do echo "${conda_counterparts[$package]:-}"; done | xargs
}

# conda_install DIRECTORY PACKAGE... creates or extends an environment.
conda_install() {
  local directory=$1 conda action=create name is_complete=1
  shift
  for name; do grep -qsxF "$name" "$directory/requested" || is_complete=; done
  [[ -z $is_complete ]] || return 0
  conda=$(find_conda) || fail "put micromamba, mamba or conda on the PATH, to install: $*"
  [[ ! -d $directory/conda-meta ]] || action=install
  say "Installing from conda-forge into ${directory#"$source_dir"/}: $*"
  "$conda" "$action" --yes --prefix "$directory" --override-channels --channel conda-forge \
    "$@" >/dev/null || fail "$conda could not install: $*"
  printf '%s\n' "$@" >>"$directory/requested"
}

# Installs the counterparts of the named Debian packages, and makes the build and the tests use them.
use_conda() {
  local names
  read -ra names < <(conda_names "$@")
  conda_install "$conda_dir" "${names[@]}"
  uses_conda=1
  python=$conda_dir/bin/python3
  export PATH=$conda_dir/bin:$PATH CMAKE_PREFIX_PATH=$conda_dir TEST_TOOLS=$conda_dir/bin \
    CC=$conda_dir/bin/gcc CXX=$conda_dir/bin/g++
}

# Debian 12 does not package Apptainer. Its environment holds nothing that the build could pick up.
fetch_apptainer() {
  if command -v apptainer >/dev/null || ! find_conda >/dev/null; then return; fi
  conda_install "$build_dir/apptainer" apptainer
}
