#include "cli/trial/job_script.h"

#include <unistd.h>

#include "ckpt/job/command_line.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/host/program.h"
#include "cli/report/shell_line.h"

namespace cr {
namespace {

enum class Scheduler : uint8_t { kNone, kSlurm, kPbs, kCondor };

Scheduler find_scheduler() {
  const auto has = [](const char* command) { return find_program(command).ok(); };
  if (has("sbatch")) return Scheduler::kSlurm;
  // Grid Engine has a qsub too.
  if (has("qsub") && has("pbsnodes")) return Scheduler::kPbs;
  return has("condor_submit") ? Scheduler::kCondor : Scheduler::kNone;
}

// Only Slurm gives a job the PATH from which it was submitted.
String own_command(Scheduler scheduler) {
  const String self = read_link("/proc/self/exe").value_or("ckpt");
  const bool is_on_path =
      real_path(absolute_path(find_program("ckpt").value_or("")).value_or({})) == self;
  return is_on_path && scheduler <= Scheduler::kSlurm ? String("ckpt") : self;
}

String run_line(const JobContext& context, Vector<String> words, Scheduler scheduler) {
  words.insert(words.begin(), {own_command(scheduler), "run"});
  words.emplace_back("--");
  words.insert(words.end(), context.origin.command.begin(), context.origin.command.end());
  String line = shell_line(words).substr(1);
  for (const Option& option : context.options) {
    if (option.name == kStdinIdentity) line += cat(" <", shell_line({option.value}));
  }
  return line;
}

// Torque and OpenPBS allow only seconds between TERM and KILL.
String pbs_script(Text line) {
  return cat(R"(#PBS -l walltime=4:00:00
#PBS -r y
#PBS -V
cd "$PBS_O_WORKDIR" || exit
trap 'signalled=yes' TERM
)",
             line, R"(
status=$?
if [ "$status" -eq 85 ] && [ -z "$signalled" ]; then exec qsub job.sh; fi
exit "$status"
)");
}

}  // namespace

String job_script(const JobContext& context, Vector<String> options) {
  const Scheduler scheduler = find_scheduler();
  const auto add_default = [&](Text option, Text value = {}) {
    const auto is_given = [&](Text word) { return word.substr(0, word.find('=')) == option; };
    if (std::ranges::none_of(options, is_given))
      options.push_back(value.empty() ? String(option) : cat(option, '=', value));
  };
  if (scheduler == Scheduler::kSlurm) add_default("--requeue");
  if (scheduler == Scheduler::kPbs) add_default("--stop-after", "3h50m");
  // These two begin a new output file at each run.
  if (scheduler >= Scheduler::kPbs) add_default("--stdout", "job.sh.out");
  const String line = run_line(context, std::move(options), scheduler);
  const auto script = [](Text heading, const auto&... lines) {
    return cat(heading, "\n\n#!/bin/bash\n", lines...);
  };
  switch (scheduler) {
    case Scheduler::kSlurm:
      return script("A job script for Slurm. Save it as job.sh, and run: sbatch job.sh",
                    "#SBATCH --time=4:00:00\n#SBATCH --requeue\n#SBATCH --open-mode=append\nexec ",
                    line, '\n');
    case Scheduler::kPbs:
      return script("A job script for PBS. Save it as job.sh, and run: qsub job.sh",
                    pbs_script(line));
    case Scheduler::kCondor:
      return script(
          "A job script for HTCondor with a shared file system. Save it as job.sh, and run:\n"
          "chmod +x job.sh; condor_submit executable=job.sh error=job.sh.err "
          "should_transfer_files=NO /dev/null -queue 1",
          "exec ", line, '\n');
    case Scheduler::kNone:
      break;
  }
  return script(
      "This host has no scheduler that ckpt knows. This script starts the job, and resumes it:",
      "exec ", line, '\n');
}

}  // namespace cr
