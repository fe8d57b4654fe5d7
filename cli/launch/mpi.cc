#include "cli/launch/mpi.h"

#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdlib>

#include "ckpt/job/scheduler.h"
#include "ckpt/state/mpi/mpi_checks.h"
#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/log.h"
#include "cli/host/host_name.h"
#include "cli/launch/installation.h"
#include "cli/mpi/remote_tasks.h"
#include "cli/mpi/srun_line.h"
#include "cli/nodes/agent_step.h"
#include "cli/nodes/this_node.h"
#include "restart/ids/namespaces.h"

namespace cr {
namespace {

constexpr Text kHostOptions[] = {"H", "host", "hosts", "hostlist"};
constexpr Text kHostFileOptions[] = {"f", "hostfile", "machinefile", "machine", "default-hostfile"};
constexpr Text kOneValueOptions[] = {"x",        "map-by",    "bind-to", "rank-by", "wdir",  "wd",
                                     "launcher", "bootstrap", "iface",   "path",    "prefix"};
constexpr Text kTwoValueOptions[] = {"mca", "gmca", "prtemca", "pmixmca", "env", "genv"};

// The variables that keep each MPI library from using devices whose state cannot be saved.
constexpr std::pair<const char*, const char*> kWithoutDevices[] = {
    // System V memory is left out, since only a namespace can give its ids back.
    {"UCX_TLS", "self,posix,cma,tcp"},
    // UCX opens the devices of its modules and its connection managers whatever UCX_TLS says.
    {"UCX_MODULES", "^ib,rdmacm,xpmem,knem"},
    {"UCX_SOCKADDR_TLS_PRIORITY", "tcp"},
    {"FI_PROVIDER", "shm,tcp,sockets,ofi_rxm"},
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader,tcp"},
    {"OMPI_MCA_osc", "^ucx"},
    {"OMPI_MCA_coll_hcoll_enable", "0"},
    {"OMPI_MCA_btl_vader_single_copy_mechanism", "cma"},
    {"OMPI_MCA_smsc", "^xpmem,knem"},
    {"I_MPI_FABRICS", "shm"},
};

Text variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_among(Text word, std::span<const Text> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_this_host(const String& name) {
  const String own = host_name();
  const auto first_part = [](Text text) { return take_until(text, '.'); };
  if (name == "localhost" || first_part(name) == first_part(own)) return true;
  // Resolve only a numeric address, because a name server may be slow or may not answer.
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST};
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &numeric, &found) != 0) return false;
  const auto* first = reinterpret_cast<const uint8_t*>(found->ai_addr);
  const Endpoint address = Endpoint::of(Bytes(first, first + found->ai_addrlen));
  freeaddrinfo(found);
  return address.is_on_this_host();
}

// Entries look like "node1", "node1:4" or "node1 slots=4 # remark".
void add_hosts(Text entries, char separator, Vector<String>& hosts) {
  while (!entries.empty()) {
    Text entry = take_until(entries, separator);
    entry = take_until(entry, '#');
    entry = take_word(entry);
    if (std::ranges::count(entry, ':') == 1) entry = take_until(entry, ':');
    if (!entry.empty()) hosts.emplace_back(entry);
  }
}

void add_hosts_from_file(Text path, Vector<String>& hosts) {
  // Read only a regular file, because reading a pipe would take the list away from the launcher.
  const auto status = status_of(String(path));
  if (!status.ok() || !S_ISREG(status->st_mode)) return;
  add_hosts(read_file(String(path)).value_or({}), '\n', hosts);
}

// The hosts that the launcher's options name. The arguments from a program's name up to the next
// ":" belong to that program, and are skipped.
Vector<String> hosts_on_line(const Vector<String>& command) {
  Vector<String> hosts;
  bool in_options = true;
  for (size_t i = 1; i < command.size(); i++) {
    Text word = command[i];
    if (!in_options || !word.starts_with('-')) {
      in_options = word == ":" || (in_options && parse_unsigned(word).has_value());
      continue;
    }
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    const Text name = take_until(word, '=');
    const auto value = [&] {
      return word.empty() && ++i < command.size() ? Text(command[i]) : word;
    };
    if (is_among(name, kHostOptions)) add_hosts(value(), ',', hosts);
    if (is_among(name, kHostFileOptions)) add_hosts_from_file(value(), hosts);
    if (is_among(name, kOneValueOptions)) value();
    if (is_among(name, kTwoValueOptions) && i + 1 < command.size()) {
      i += command[i + 1].find('=') == String::npos ? 2 : 1;
    }
  }
  return hosts;
}

size_t nodes_in_allocation() {
  for (const char* name : {"SLURM_JOB_NUM_NODES", "SLURM_NNODES", "NHOSTS"}) {
    if (const auto count = parse_unsigned(variable(name))) return *count;
  }
  Vector<String> hosts;
  add_hosts_from_file(variable("PBS_NODEFILE"), hosts);
  add_hosts(variable("LSB_HOSTS"), ' ', hosts);
  std::ranges::sort(hosts);
  return std::unique(hosts.begin(), hosts.end()) - hosts.begin();
}

// Whether the launcher would use other nodes. Fails if it would, and ckpt cannot follow it there.
Result<bool> uses_other_nodes(const Vector<String>& command) {
  constexpr Text kAdvice =
      "; a job that spans nodes can be saved only if a batch script of Slurm starts it, so ";
  Vector<String> hosts = hosts_on_line(command);
  if (hosts.empty()) add_hosts_from_file(variable("HYDRA_HOST_FILE"), hosts);
  const auto other = std::ranges::find_if_not(hosts, is_this_host);
  if (other == hosts.end() && !hosts.empty()) return false;
  if (count_available_parts() > 1) return true;
  if (other != hosts.end()) {
    return failure(quote(base_name(command[0])), " would start ranks on ", quote(*other), kAdvice,
                   "run all ranks on this node");
  }
  if (const size_t nodes = nodes_in_allocation(); nodes > 1) {
    return failure(quote(base_name(command[0])), " would spread its ranks over the allocation's ",
                   nodes, " nodes", kAdvice, "ask for one node");
  }
  return false;
}

// A launcher that is told how to reach other nodes would not go through ckpt.
Status check_starter_is_free(const Vector<String>& command) {
  constexpr Text kStarterOptions[] = {"launcher", "launcher-exec", "bootstrap",    "bootstrap-exec",
                                      "plm",      "plm_rsh_agent", "plm_ssh_agent"};
  for (size_t i = 1; i < command.size(); i++) {
    Text word = command[i];
    const bool is_option = word.starts_with('-') || command[i - 1].ends_with("mca");
    word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
    if (!is_option || !is_among(take_until(word, '='), kStarterOptions)) continue;
    return failure(quote(command[i]),
                   " would start ranks outside the job, where they cannot be saved; ",
                   "leave it out, as in 'ckpt run -- ", base_name(command[0]), " -n N PROGRAM'");
  }
  return {};
}

bool names_srun(Text text) {
  for (size_t at = 0; (at = text.find("srun", at)) != Text::npos; at++) {
    const Text after = text.substr(at + Text("srun").size());
    if ((at == 0 || !std::isalnum(static_cast<unsigned char>(text[at - 1]))) &&
        (after.empty() || std::isspace(static_cast<unsigned char>(after[0]))))
      return true;
  }
  return false;
}

bool names_mpiexec(Text text) {
  return text.find("mpiexec") != Text::npos || text.find("mpirun") != Text::npos;
}

// Whether `names` holds for a word of the command, or for the script that it runs.
bool is_named(bool (*names)(Text), const String& program, const Vector<String>& command) {
  // With `needs_mark`, a file counts as a script only if it begins with "#!".
  const auto is_script_that_does = [&](const String& path, bool needs_mark) {
    const auto status = status_of(path);
    if (!status.ok() || !S_ISREG(status->st_mode) || status->st_size > 1 << 16) return false;
    const String text = read_file(path).value_or({});
    if (needs_mark && !text.starts_with("#!")) return false;
    for (Text rest = text; !rest.empty();) {
      const Text line = trim(take_until(rest, '\n'));
      if (!line.starts_with('#') && names(line)) return true;
    }
    return false;
  };
  return std::ranges::any_of(command, names) || is_script_that_does(program, true) ||
         (program.ends_with("sh") && command.size() > 1 && is_script_that_does(command[1], false));
}

// A job that spans nodes may resume on nodes with such a device even if these have none.
void avoid_devices(const String& device, bool spans_nodes) {
  if (device.empty() && !spans_nodes) return;
  String kept;
  if (spans_nodes) setenv("I_MPI_FABRICS", "shm:ofi", 0);
  for (const auto& [name, value] : kWithoutDevices) {
    if (!variable(name).empty() && variable(name) != value && variable(name) != "shm:ofi")
      kept += cat(kept.empty() ? "" : ", ", name);
    setenv(name, value, 0);
  }
  if (device.empty()) return;
  if (spans_nodes) {
    log_warning("MPI will use TCP between the nodes, which is slower, since ", device,
                " cannot be saved");
  } else {
    log_info("MPI will use shared memory and TCP, since ", device, " cannot be saved");
  }
  if (!kept.empty()) log_warning("your own ", kept, " may still choose ", device);
}

// If Slurm's name for this node differs from its host name, Open MPI takes it for another node and
// calls srun.
void keep_open_mpi_local() {
  const char* node = getenv("SLURMD_NODENAME");
  const char* tasks = getenv("SLURM_TASKS_PER_NODE");
  const String own = host_name();
  Text host = own;
  if (node == nullptr || tasks == nullptr || host == node || take_until(host, '.') == node) return;
  for (const char* name : {"OMPI_MCA_ras", "PRTE_MCA_ras"}) setenv(name, "^slurm", 0);
  for (const char* name : {"OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots"})
    setenv(name, tasks, 0);
}

// Within an allocation, MPICH would have the scheduler start even the ranks on this node.
void set_hydra_starter(const char* starter) {
  for (const char* name : {"HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"})
    setenv(name, starter, 1);
  // Slurm puts arguments for srun in these two variables.
  unsetenv("HYDRA_LAUNCHER_EXTRA_ARGS");
  unsetenv("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS");
}

void start_ranks_through(const String& rsh) {
  set_hydra_starter("rsh");
  setenv("OMPI_MCA_plm", "rsh", 1);
  setenv("PRTE_MCA_plm", "ssh", 1);
  for (const char* name :
       {"OMPI_MCA_plm_rsh_assume_same_shell", "PRTE_MCA_plm_ssh_assume_same_shell"})
    setenv(name, "0", 1);
  for (const char* name : {"HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC",
                           "OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"})
    setenv(name, rsh.c_str(), 1);
}

// The directory of the links by which ckpt is srun and ckpt-rsh.
Result<String> links_directory() {
  CR_ASSIGN(const String runtime, preloadable_runtime());
  return cat(directory_name(runtime), "/ckpt-mpi");
}

}  // namespace

Result<MpiUse> examine_mpi_use(const String& program, const Vector<String>& command) {
  const Text name = base_name(command[0]);
  const bool is_in_slurm = !slurm_job_id(environ).empty();
  MpiUse use{.spans_nodes = count_available_parts() > 1};
  // A step on several nodes, or one of several, must leave its tasks to Slurm.
  const bool can_replace_srun =
      use.spans_nodes || (is_in_slurm && nodes_in_allocation() == 1 && !is_slurm_step(environ));
  if (name == "srun") {
    if (!can_replace_srun) return refuse_remote_starter(name);
    const Result<Vector<String>> line =
        translate_srun(std::span(command).subspan(1), use.spans_nodes);
    if (!line.ok()) {
      return failure(line.error().message,
                     "; start MPI ranks with 'ckpt run -- mpiexec -n N PROGRAM', and ",
                     "independent tasks with 'srun ckpt run -- PROGRAM'");
    }
  } else if (is_mpi_launcher(name)) {
    CR_ASSIGN(use.spans_nodes, uses_other_nodes(command));
    if (use.spans_nodes) CR_TRY(check_starter_is_free(command));
    use.has_launcher = true;
    return use;
  }
  use.replaces_srun = can_replace_srun && is_named(names_srun, program, command);
  use.has_launcher = use.replaces_srun || is_named(names_mpiexec, program, command);
  use.spans_nodes &= use.has_launcher;
  return use;
}

Status prepare_for_mpi(const MpiUse& use, const String& device, String& program) {
  if (!use.has_launcher) return {};
  CR_ASSIGN(const String links, links_directory());
  // Open MPI looks for ckpt-rsh on the PATH.
  if (use.replaces_srun || use.spans_nodes) {
    setenv("PATH", cat(links, ':', variable("PATH")).c_str(), 1);
    if (base_name(program) == "srun") program = cat(links, "/srun");
  }
  if (use.spans_nodes) {
    start_ranks_through(cat(links, '/', kRshName));
  } else if (nodes_in_allocation() == 1) {
    set_hydra_starter("fork");
    keep_open_mpi_local();
  }
  avoid_devices(use.spans_nodes ? device : find_unsavable_device(), use.spans_nodes);
  if (!probe_namespaces().ok()) setenv("UCX_TLS", "^sysv", 0);  // See kWithoutDevices.
  return {};
}

}  // namespace cr
