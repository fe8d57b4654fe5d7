# shellcheck shell=bash
# Bash completion for ckpt. Options come from the command's own help, so they cannot go stale.

_ckpt_offer() {
  mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

_ckpt_job_ids() {
  grep -ls 'memfd:ckpt-job' /proc/[0-9]*/maps | cut -d/ -f3
}

_ckpt() {
  local ckpt=$1 current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local subcommand=${COMP_WORDS[1]}
  COMPREPLY=() # Left empty, it makes bash offer file names.
  if ((COMP_CWORD == 1)); then
    _ckpt_offer -W 'run restart attach save try status clean inspect verify diff core compile doctor --help --version'
    return
  fi
  if [[ $previous == -- || $previous == compile ]]; then
    _ckpt_offer -c
    return
  fi
  if [[ $subcommand == compile || " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]]; then
    return
  fi
  case $previous in
    --every) _ckpt_offer -W 'auto never 10m 1h' ;;
    --for) _ckpt_offer -W '10s 1m 5m' ;;
    --keep) _ckpt_offer -W '1 2 3' ;;
    --evict-on | --save-on) _ckpt_offer -W 'TERM USR1 USR2 INT HUP XCPU' ;;
    --compression) _ckpt_offer -W 'auto none 1 3 9 19' ;;
    --cpu) _ckpt_offer -W 'native x86-64-v2 x86-64-v3' ;;
    --ids) _ckpt_offer -W 'auto keep new' ;;
    --allow) _ckpt_offer -W 'cpu files program owner' ;;
    --log) _ckpt_offer -W 'quiet info debug' ;;
    *)
      if [[ $current == -* ]]; then
        _ckpt_offer -W "$("$ckpt" "$subcommand" --help 2>/dev/null |
          grep -E '^ +-' | grep -oE -- '--[a-z][a-z-]*' | sort -u)"
      elif [[ $subcommand == save ]]; then
        _ckpt_offer -W "$(_ckpt_job_ids)"
      fi
      ;;
  esac
}

complete -o default -F _ckpt ckpt
