// Ranks outside the job would lose their connections at a restart, and the restarted ranks would
// wait for them for ever. So such a job is refused at the checkpoint, while it can still run on.
#include "ckpt/state/mpi/mpi_checks.h"

#include <algorithm>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

bool starts_with_any(Text name, std::initializer_list<Text> prefixes) {
  return std::ranges::any_of(prefixes, [&](Text prefix) { return name.starts_with(prefix); });
}

bool is_any(Text name, std::initializer_list<Text> names) {
  return std::ranges::count(names, name) > 0;
}

bool has_launcher_as_parent(const Snapshot& snapshot, const Process& process) {
  const auto parent = std::ranges::find(snapshot.processes, process.parent, &Process::pid);
  return parent != snapshot.processes.end() && is_mpi_launcher(base_name(parent->program));
}

Status check_no_remote_tasks(const Snapshot& snapshot) {
  for (const Process& process : snapshot.processes) {
    if (process.zombie) continue;
    const String who = cat(quote(process.name), " (process ", process.pid, ")");
    if (is_any(process.name, {"srun", "blaunch", "pbs_tmrsh", "pbsdsh", "aprun", "jsrun"})) {
      Error error = refuse_remote_starter(who);
      error.transient = true;
      return error;
    }
    if (is_any(process.name, {"ssh", "rsh", "qrsh"}) && has_launcher_as_parent(snapshot, process)) {
      return failure(
          who,
          " runs MPI ranks on another node, outside the job; under Slurm, leave the choice of the "
          "launcher's starter to ckpt, and elsewhere run all ranks on this node");
    }
  }
  return {};
}

// Postpones a checkpoint while Open MPI ranks are in MPI_Init. There each rank creates a shared
// segment, records its user namespace in it, and then attaches the other ranks' segments and
// compares. A restart in between changes the namespace. The ranks then disagree on how to copy
// large messages, and wait for each other for ever.
Status check_not_in_mpi_init(const Snapshot& snapshot) {
  // With some transports the other ranks' segments are never attached, so the wait is limited.
  constexpr int64_t kLongestStart = 4 * kSecond;
  size_t fewest = SIZE_MAX;
  size_t ranks = 0;
  bool any_new = false;
  for (const Process& process : snapshot.processes) {
    size_t segments = 0;
    for (const Mapping& mapping : process.mappings) {
      if (!starts_with_any(base_name(mapping.name), {"vader_segment.", "sm_segment."})) continue;
      if (segments++ > 0) continue;
      const auto status = status_of(mapping.name);
      any_new |= status.ok() &&
                 read_clock(CLOCK_REALTIME) - to_nanoseconds(status->st_mtim) < kLongestStart;
    }
    if (segments == 0) continue;
    ranks++;
    fewest = std::min(fewest, segments);
  }
  if (!any_new || fewest >= std::max<size_t>(ranks, 2)) return {};
  return transient_failure(
      "the job's Open MPI ranks are still in MPI_Init; save once they have started");
}

// The value of the first of these variables that the process was started with.
std::optional<uint64_t> number_from_environment(Text environment,
                                                std::initializer_list<Text> names) {
  while (!environment.empty()) {
    Text entry = take_until(environment, '\0');
    if (is_any(take_until(entry, '='), names)) return parse_unsigned(entry);
  }
  return std::nullopt;
}

// Returns the total number of ranks, as the launcher that started the job states it in the
// environment.
uint64_t total_ranks_from_environment(const LiveProcess& leader) {
  const String environment = read_file(cat(leader.proc, "/environ")).value_or({});
  if (const auto size = number_from_environment(environment, {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}))
    return *size;
  if (environment.find("PMIX_NAMESPACE=slurm") == String::npos) return 1;
  return number_from_environment(environment, {"SLURM_STEP_NUM_TASKS"}).value_or(1);
}

}  // namespace

bool has_mpi_library(const Process& process) {
  return std::ranges::any_of(process.mappings, [](const Mapping& mapping) {
    return starts_with_any(base_name(mapping.name), {"libmpi.so", "libmpich.so", "libmpi_"});
  });
}

Status check_mpi_job(const CaptureContext& capture) {
  const Snapshot& snapshot = capture.snapshot;
  CR_TRY(check_no_remote_tasks(snapshot));
  CR_TRY(check_not_in_mpi_init(snapshot));
  const auto is_launcher = [](const Process& p) { return is_mpi_launcher(base_name(p.program)); };
  if (snapshot.context.spans_nodes() || std::ranges::none_of(snapshot.processes, has_mpi_library) ||
      std::ranges::any_of(snapshot.processes, is_launcher)) {
    return {};
  }
  const uint64_t ranks = total_ranks_from_environment(capture.processes[0]);
  if (ranks <= 1) return {};
  return failure("the job is one of ", ranks, " MPI ranks, and the others are outside it; ",
                 "put the launcher inside, as in 'ckpt run -- mpiexec -n ", ranks, " PROGRAM'");
}

void note_ranks(CaptureContext& capture) {
  for (size_t i = 0; i < capture.processes.size(); i++) {
    Process& process = capture.snapshot.processes[i];
    if (!has_mpi_library(process)) continue;
    const String environment = read_file(cat(capture.processes[i].proc, "/environ")).value_or({});
    const auto rank = number_from_environment(environment, {"PMI_RANK", "OMPI_COMM_WORLD_RANK"});
    if (rank && *rank <= INT32_MAX) process.rank = static_cast<int>(*rank);
  }
}

bool is_mpi_launcher(Text program_name) {
  return starts_with_any(program_name, {"mpiexec", "mpirun", "orterun", "prterun"}) ||
         program_name == "prte";
}

Error refuse_remote_starter(Text who) {
  return failure(who,
                 " starts its tasks outside the job, perhaps on other nodes, where they cannot be "
                 "saved; start MPI ranks with mpiexec, and other tasks with ckpt run inside, "
                 "as in 'srun ckpt run -- PROGRAM'");
}

}  // namespace cr
