# shellcheck shell=bash
# Installs packages on Debian and Ubuntu, as root or with sudo.
# shellcheck disable=SC2154  # common.sh sets the variables.

# Packages that the tests start by themselves, as an unconnected cluster of one node.
daemon_packages=(slurmctld slurmd munge)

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

# Whether this user can become root without being asked for a password.
has_root() { ((EUID == 0)) || sudo --non-interactive true 2>/dev/null; }

apt_install() {
  local package
  say "Installing $*"
  update_package_lists
  install_without_starting "$@"
  for package; do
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
  if [[ -s $guest/vmlinuz || $uses_conda ]] || ! command -v apt-get >/dev/null; then return; fi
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
