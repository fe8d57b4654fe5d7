#include "ckpt/job/user_variables.h"

#include <algorithm>

#include "ckpt/job/option_values.h"

namespace cr {
namespace {

// A name that ends in a star is a prefix.
constexpr Text kNotTheUsers =
    // Schedulers, and what they hand out.
    "SLURM* SBATCH_* SALLOC_* SRUN_* PBS_* CONDOR_* LSB_* LSF_* LS_JOBPID LS_SUBCWD LS_EXEC* SGE_* "
    "JOB_ID JOB_NAME JOB_SCRIPT QUEUE REQUEST REQNAME RESTARTED NSLOTS NHOSTS NQUEUES PE_HOSTFILE "
    "FLUX_* BATCH_SYSTEM ENVIRONMENT NCPUS TMPDIR CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES "
    "GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK "
    // MPI launchers and containers.
    "OMPI_* OPAL_* PMI* PRTE_* HYDRA_* HYDI_* I_MPI_HYDRA_* MPI_LOCAL* MPIR_CVAR_CH3_INTERFACE* "
    "APPTAINER_* SINGULARITY_* "
    // Shells, and the bookkeeping of environment modules, conda and make.
    "_* HOME USER LOGNAME PWD OLDPWD SHLVL SHELL SHELLOPTS BASH* ZSH* ENV PS1 PS2 PS4 PROMPT* "
    "HIST* PATH MANPATH "
    "INFOPATH FPATH HOST HOSTNAME HOSTTYPE MAIL LS_COLORS LESS* LMOD_* MODULE* LOADEDMODULES* "
    "CONDA_SHLVL CONDA_PREFIX_* CONDA_PROMPT_MODIFIER MAKELEVEL MAKEFLAGS MFLAGS "
    // Terminals and login sessions.
    "TERM TERM_* TERMCAP TERMINFO* TERMINATOR_* COLORTERM COLORFGBG COLUMNS LINES TMUX* STY WINDOW "
    "WINDOWID DISPLAY WAYLAND_DISPLAY XAUTHORITY SSH_* REMOTEHOST XDG_* DBUS_* KRB5CCNAME GPG_* "
    "VSCODE_* VTE_* GNOME_* KONSOLE_* KITTY_* ITERM_* JPY_* SESSION_MANAGER INVOCATION_ID "
    "JOURNAL_STREAM SYSTEMD_* SUDO_* "
    // ckpt's own.
    "CKPT_* LD_PRELOAD";

constexpr size_t kMostShown = 5;
constexpr size_t kLongestShownValue = 60;

bool is_listed(Text name) {
  for (Text patterns = kNotTheUsers; !patterns.empty();) {
    const Text pattern = take_until(patterns, ' ');
    if (pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                               : name == pattern)
      return true;
  }
  return false;
}

// A site may give each job a directory, under any variable's name. Its path holds one of these.
Vector<Text> marks_of_scheduler_job(Environment environment) {
  constexpr size_t kShortestMark = 4;
  Vector<Text> marks;
  for (const Text name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "_CONDOR_SCRATCH_DIR"}) {
    const Text mark = find_variable(environment, name).value_or("");
    if (mark.size() >= kShortestMark) marks.push_back(mark);
  }
  return marks;
}

// The warning ends up in a log that others may read.
bool may_show(Text name, Text value) {
  const String lower = lower_case(name);
  for (const Text sign : {"key", "token", "secret", "pass", "pwd", "cred", "auth"}) {
    if (lower.find(sign) != String::npos) return false;
  }
  return value.size() <= kLongestShownValue && value.find('@') == Text::npos;
}

}  // namespace

Vector<String> user_variables(Environment environment) {
  const Vector<Text> marks = marks_of_scheduler_job(environment);
  Vector<String> entries;
  for (Environment entry = environment; entry != nullptr && *entry != nullptr; entry++) {
    Text value = *entry;
    const Text name = take_until(value, '=');
    const auto holds = [&](Text mark) { return value.find(mark) != Text::npos; };
    if (!is_listed(name) && !(value.starts_with('/') && std::ranges::any_of(marks, holds)))
      entries.emplace_back(*entry);
  }
  return entries;
}

void warn_of_changed_variables(std::span<const String> first, Environment now) {
  String changes;
  size_t count = 0;
  for (const String& entry : first) {
    Text old_value = entry;
    const Text name = take_until(old_value, '=');
    const Text value = find_variable(now, name).value_or(old_value);
    if (value == old_value || ++count > kMostShown) continue;
    changes += cat(count > 1 ? ", " : "", printable(name));
    if (may_show(name, old_value) && may_show(name, value))
      changes += cat(" (", quote(old_value), ", not ", quote(value), ")");
  }
  if (count == 0) return;
  log_warning("the job keeps the ", count == 1 ? "value" : "values",
              " that it was started with: ", changes,
              count > kMostShown ? cat(" and ", count - kMostShown, " more") : String(),
              "; to use the new ", count == 1 ? "one" : "ones",
              ", start over with --fresh, or beside this job with another --image");
}

}  // namespace cr
