# shellcheck shell=bash
# The site's settings for the hooks, and what they share.

PATH=$PATH:/usr/local/bin
# Where running jobs write their images: a directory on each node, with mode 1777.
spool=${CKPT_SPOOL:-/var/spool/ckpt}

image_of_job() {
  echo "$spool/$1.ckpt"
}

# Replaces the shell with a command, run as USER and GROUP. The hooks start as root, but an image is
# its user's, and so is everything that comes out of it.
exec_as() {
  local user=$1 group=$2
  shift 2
  [ "$(id -u)" -eq 0 ] || exec "$@"
  exec setpriv --reuid "$user" --regid "$group" --init-groups -- "$@"
}
