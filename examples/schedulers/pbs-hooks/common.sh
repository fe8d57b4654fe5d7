# shellcheck shell=bash
# The site's settings for the hooks, and what they share.

ckpt=/usr/local/bin/ckpt
# A directory on each node, with mode 1777. Each running job has a private directory in it, with
# its image, the id of ckpt's parent process, and links to the files that receive its output.
spool=/var/spool/ckpt

refuse() {
  echo "ckpt: $*" >&2
  exit 125
}

# For the hooks that start as root. OpenPBS starts them in the user's home directory and without a
# PATH, and bash's default PATH may include the current directory.
leave_servers_environment() {
  export PATH=/usr/bin:/bin:/usr/sbin:/sbin
  cd /
  umask 077
}

# Usage: exec_as_user FUNCTION [ARG...]
# Replaces the shell with one that calls FUNCTION as $user and $group. Root opens no path that a user
# can change, and the user gets none of the server's variables and only descriptors 0, 1 and 2.
# shellcheck disable=SC2154  # The hook sets job, user and group.
exec_as_user() {
  local path descriptor become=()
  for path in /proc/self/fd/*; do
    descriptor=${path##*/}
    [ "$descriptor" -le 2 ] || exec {descriptor}>&-
  done
  [ "$EUID" -ne 0 ] || become=(setpriv --reuid "$user" --regid "$group" --init-groups --)
  exec env -i PATH="$PATH" PBS_JOBID="$job" "${become[@]}" \
    bash --norc -euc "$(declare -p ckpt spool; declare -f); \"\$@\"" "$0" "$@"
}

as_user() {
  (exec_as_user "$@")
}

# The functions below run as the job's user.

# Sets $state to the job's directory. Its name can be guessed, so someone else may have taken it.
claim_state_directory() {
  state=$spool/$PBS_JOBID
  mkdir -m 700 "$state" 2>/dev/null || true
  if [ -L "$state" ] || [ ! -d "$state" ] || [ ! -O "$state" ]; then
    refuse "'$state' is not a directory of this user's"
  fi
}

# Leaves image.displaced, which holds what a restart has taken out of the user's files.
clear_state_directory() {
  rm -rf "$state"/{image,.ckpt-jobs,pid,std{out,err}{,.copy}} "$state"/.image.*
}

remove_state_directory() {
  claim_state_directory
  clear_state_directory
  rmdir --ignore-fail-on-non-empty "$state"
}

# Usage: supervise CKPT_ARG...
# Runs ckpt and cleans up. PBS signals every process of a job, so the shell need only survive.
supervise() {
  local status=0
  echo $$ >"$state/pid"
  trap : HUP INT QUIT TERM USR1 USR2
  "$ckpt" "$@" || status=$?
  case $status in
    85) ;;       # The checkpoint hook is about to copy the image.
    86 | 125) ;; # The image could not be resumed, and PBS deletes its own copy with the job.
    *) remove_state_directory ;;
  esac
  exit "$status"
}
