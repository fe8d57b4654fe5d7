# shellcheck shell=bash
# What the scripts share: the Debian and Ubuntu packages that each needs, and the build.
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
  qemu-system-x86 busybox-static cpio
  clang libclang-rt-dev gcc-multilib gdb file git dpkg-dev binutils groff-base
)
lint_packages=(clang-format clang-tidy shellcheck mypy python3-matplotlib)
# Packages that the tests start by themselves, as an unconnected cluster of one node.
daemon_packages=(slurmctld slurmd munge)

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "$0: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() {
  case $1 in
    # Often installed by other means.
    nodejs) command -v node >/dev/null && return ;;
    default-jdk-headless) command -v javac >/dev/null && return ;;
    libclang-rt-dev) compgen -G '/usr/lib/llvm-*/lib/clang/*/lib/linux/*fuzzer*' >/dev/null && return ;;
  esac
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get -qq -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 "$@" >/dev/null
}

update_package_lists() {
  [[ ${package_lists_updated:-} ]] || apt_get update || echo "Going on with the old package lists." >&2
  package_lists_updated=1
}

# Debian starts a service as it installs it, unless this file forbids it.
install_without_starting() (
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  apt_get install -y --no-install-recommends "$@"
)

# Nor is a service that we installed to start at the next boot.
disable_service() {
  if command -v systemctl >/dev/null; then
    as_root systemctl --quiet disable "$1"
  elif [[ -e /etc/init.d/$1 ]]; then
    as_root update-rc.d "$1" disable
  fi
}

# Installs those of the named packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if you had installed the likes of: $*" >&2
    return
  fi
  local package missing=()
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null || fail "ask root to run: apt-get install ${missing[*]}"

  say "Installing ${missing[*]}"
  update_package_lists
  install_without_starting "${missing[@]}"
  for package in "${missing[@]}"; do
    if [[ " ${daemon_packages[*]} " == *" $package "* ]]; then
      disable_service "$package" || echo "Could not disable the service $package." >&2
    fi
  done
}

# Prints the package that holds the distribution's kernel for virtual machines.
guest_kernel_package() {
  apt-cache depends linux-image-cloud-amd64 linux-image-virtual 2>/dev/null |
    awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ && !found++ { print $2 }'
}

# The QEMU tests boot this kernel. It is unpacked into the build tree, not installed.
fetch_guest_kernel() {
  local guest=$build_dir/guest package
  if [[ -s $guest/vmlinuz ]] || ! command -v apt-get >/dev/null; then return; fi
  say "Fetching a kernel for the QEMU guest"
  mkdir -p "$guest"
  if ! download_guest_kernel "$guest"; then
    update_package_lists
    download_guest_kernel "$guest" || echo "No kernel for the guest: the QEMU tests cannot run." >&2
  fi
}

download_guest_kernel() (
  package=$(guest_kernel_package) && [[ $package ]] && cd "$1" &&
    apt-get -qq -o APT::Sandbox::User=root download "$package" &&
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz.part &&
    mv vmlinuz.part vmlinuz && rm "$package"_*.deb
)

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
  # Slurm's daemons and ip are in sbin, and the distribution's pytest is its own Python's.
  PATH=$PATH:/usr/sbin:/sbin TEST_BUILD_DIR=$1 \
    /usr/bin/python3 -m pytest -q --numprocesses="${TEST_WORKERS:-2}" --dist=loadgroup "${@:2}"
)
