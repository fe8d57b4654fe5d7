#include "cli/mpi/srun_line.h"

#include <unistd.h>

#include <algorithm>

#include "ckpt/job/settings.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/host/program.h"
#include "cli/mpi/mpi_library.h"
#include "cli/mpi/remote_tasks.h"

namespace cr {
namespace {

struct SrunOption {
  Text name;
  char letter;
  bool takes_value;
};

// The options that mpiexec can follow, or that make no difference to the ranks.
constexpr SrunOption kOptions[] = {{"ntasks", 'n', true},
                                   {"nodes", 'N', true},
                                   {"ntasks-per-node", 0, true},
                                   {"cpus-per-task", 'c', true},
                                   {"mpi", 0, true},
                                   {"cpu-bind", 0, true},
                                   {"cpu_bind", 0, true},
                                   {"export", 0, true},
                                   {"job-name", 'J', true},
                                   {"hint", 0, true},
                                   {"distribution", 'm', true},
                                   {"mem", 0, true},
                                   {"mem-per-cpu", 0, true},
                                   {"threads-per-core", 0, true},
                                   {"ntasks-per-core", 0, true},
                                   {"exact", 0, false},
                                   {"exclusive", 0, false},
                                   {"overlap", 0, false},
                                   {"unbuffered", 'u', false},
                                   {"quiet", 'Q', false},
                                   {"verbose", 'v', false},
                                   {"kill-on-bad-exit", 'K', false},
                                   {"label", 'l', false}};

struct SrunLine {
  Vector<Option> options;
  std::span<const String> command;

  std::optional<Text> find(Text name) const {
    const auto found = std::ranges::find(options.rbegin(), options.rend(), name, &Option::name);
    return found != options.rend() ? std::optional<Text>(found->value) : std::nullopt;
  }
};

Error cannot_follow(Text word) { return failure("ckpt cannot follow srun's ", quote(word)); }

Result<SrunLine> parse(std::span<const String> words) {
  SrunLine line;
  for (; !words.empty() && words[0].starts_with('-'); words = words.subspan(1)) {
    const String& word = words[0];
    const bool is_long = word.starts_with("--");
    Text value = Text(word).substr(std::min<size_t>(2, word.size()));
    if (word == "--") {
      words = words.subspan(1);
      break;
    }
    const Text name = is_long ? take_until(value, '=') : "";
    const auto* option = std::ranges::find_if(kOptions, [&](const SrunOption& known) {
      return is_long ? known.name == name : word.size() > 1 && known.letter == word[1];
    });
    if (option == std::end(kOptions) ||
        (!option->takes_value && value.find_first_not_of("01v") != Text::npos))
      return cannot_follow(word);
    if (option->takes_value && value.empty() && words.size() > 1)
      value = (words = words.subspan(1))[0];
    line.options.push_back({String(option->name), String(value)});
  }
  if (words.empty()) return failure("srun has no program to run");
  if (std::ranges::count(words, ":") != 0) return cannot_follow(":");
  if (const Text given = line.find("export").value_or("ALL"); given != "ALL")
    return cannot_follow(cat("--export=", given));
  if (const Text given = line.find("distribution").value_or("block"); !given.starts_with("block"))
    return cannot_follow(cat("--distribution=", given));
  line.command = words;
  return line;
}

// The option's value, or else that of the variable which sbatch has set. 0 if there is neither.
Result<uint64_t> count_of(const SrunLine& line, Text option, Text variable) {
  const std::optional<Text> given = line.find(option);
  const uint64_t count =
      parse_unsigned(given.value_or(find_variable(environ, variable).value_or(""))).value_or(0);
  if (given && (count == 0 || count > INT32_MAX))
    return cannot_follow(cat("--", option, '=', *given));
  return count;
}

struct Placement {
  uint64_t tasks = 0;
  uint64_t nodes = 0;
  uint64_t per_node = 0;  // 0 leaves each node the tasks that the allocation has for it.
};

Result<Placement> place_tasks(const SrunLine& line) {
  CR_ASSIGN(uint64_t nodes, count_of(line, "nodes", "SLURM_JOB_NUM_NODES"));
  CR_ASSIGN(uint64_t per_node, count_of(line, "ntasks-per-node", "SLURM_NTASKS_PER_NODE"));
  CR_ASSIGN(uint64_t tasks, count_of(line, "ntasks", "SLURM_NTASKS"));
  nodes = std::max<uint64_t>(nodes, 1);
  const bool is_as_allocated =
      tasks != 0 && !line.find("ntasks") && !line.find("nodes") && !line.find("ntasks-per-node");
  if (is_as_allocated) return Placement{tasks, nodes};
  if (tasks == 0 || (!line.find("ntasks") && per_node != 0))
    tasks = nodes * std::max<uint64_t>(per_node, 1);
  if (line.find("ntasks-per-node")) return Placement{tasks, (tasks - 1) / per_node + 1, per_node};
  return Placement{tasks, std::min(nodes, tasks), (tasks - 1) / nodes + 1};
}

Result<String> find_slurms_srun() {
  const String own = real_path("/proc/self/exe");
  for (Text path = find_variable(environ, "PATH").value_or(""); !path.empty();) {
    String candidate = cat(take_until(path, ':'), "/srun");
    if (access(candidate.c_str(), X_OK) == 0 && base_name(real_path(candidate)) != base_name(own))
      return candidate;
  }
  return Error{.message = "there is no srun on the PATH", .exit_status = kExitNotFound};
}

}  // namespace

Result<Vector<String>> translate_srun(std::span<const String> arguments, bool spans_nodes) {
  CR_ASSIGN(const SrunLine line, parse(arguments));
  CR_ASSIGN(const Placement placement, place_tasks(line));
  CR_ASSIGN(const uint64_t cpus, count_of(line, "cpus-per-task", "SLURM_CPUS_PER_TASK"));
  // Slurm would run such steps side by side on different nodes, but each mpiexec starts at the
  // first.
  CR_ASSIGN(const uint64_t nodes, count_of({}, "nodes", "SLURM_JOB_NUM_NODES"));
  if (spans_nodes && placement.nodes < nodes)
    return failure("ckpt cannot follow an srun that uses only some of the job's nodes");
  const Text plugin = line.find("mpi").value_or("none");
  if (find_on_path(line.command[0]).empty())
    return failure("srun's program ", quote(line.command[0]), " is not found");
  const std::optional<MpiLibrary> library = find_mpi_library(line.command);
  if (!library && plugin == "none" && !spans_nodes)
    return failure(quote(line.command[0]), " is not an MPI program");
  CR_ASSIGN(const MpiLauncher launcher, find_mpi_launcher(library, plugin));

  const bool is_hydra = launcher.family == MpiFamily::kMpich;
  const Text binding = line.find("cpu-bind").value_or(line.find("cpu_bind").value_or("none"));
  const bool binds = cpus <= 1 && (binding.ends_with("cores") || binding.ends_with("threads"));
  Vector<String> words = {launcher.path, "-n", cat(placement.tasks), "--bind-to",
                          binds ? "core" : "none"};
  if (!is_hydra) words.emplace_back("--oversubscribe");
  if (placement.per_node != 0 && is_hydra)
    words.insert(words.end(), {"-ppn", cat(placement.per_node)});
  if (placement.per_node != 0 && !is_hydra)
    words.insert(words.end(), {"--map-by", cat("ppr:", placement.per_node, ":node")});
  if (line.find("label") && is_hydra) words.insert(words.end(), {"-prepend-pattern", "%r: "});
  if (line.find("label") && !is_hydra) words.emplace_back("--tag-output");
  CR_ASSIGN(const String ckpt, read_link("/proc/self/exe"));
  words.insert(words.end(),
               {ckpt, String(kSrunTaskCommand), String(line.find("cpus-per-task").value_or("0"))});
  words.insert(words.end(), line.command.begin(), line.command.end());
  return words;
}

Result<int> run_srun(std::span<const String> arguments) {
  const Result<Vector<String>> translated =
      translate_srun(arguments, current_membership().spans_nodes);
  if (translated.ok()) return execute(translated->front(), *translated);
  CR_ASSIGN(const String srun, find_slurms_srun());
  log_warning(
      "the job cannot be saved while this srun runs, and what its tasks do to files is not "
      "undone: ",
      translated.error().message);
  Vector<String> line = {srun};
  line.insert(line.end(), arguments.begin(), arguments.end());
  return execute(srun, line);
}

Result<int> run_srun_task(std::span<const String> words) {
  if (words.size() < 2) return failure("only srun starts such a task");
  const auto copy = [](const char* name, const char* of_mpich, const char* of_open_mpi) {
    const char* value = getenv(of_open_mpi) != nullptr ? getenv(of_open_mpi) : getenv(of_mpich);
    if (value != nullptr) setenv(name, value, 1);
  };
  copy("SLURM_PROCID", "PMI_RANK", "OMPI_COMM_WORLD_RANK");
  copy("SLURM_LOCALID", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK");
  copy("SLURM_NTASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE");
  copy("SLURM_NPROCS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE");
  if (std::optional<Text> node = find_variable(environ, kTaskNodeVariable)) {
    // A node's agent is the task before its own number, since the launcher's node has none.
    const uint64_t agent = parse_unsigned(take_until(*node, ' ')).value_or(0);
    setenv("SLURM_NODEID", cat(getenv("SLURMD_NODENAME") != nullptr ? agent + 1 : agent).c_str(),
           1);
    setenv("SLURMD_NODENAME", String(*node).c_str(), 1);
  }
  if (words[0] != "0") setenv("SLURM_CPUS_PER_TASK", words[0].c_str(), 1);
  return execute(words[1], {words.begin() + 1, words.end()});
}

}  // namespace cr
