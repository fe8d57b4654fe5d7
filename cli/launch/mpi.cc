#include "cli/launch/mpi.h"

#include <glob.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "ckpt/state/mpi/mpi_checks.h"
#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"
#include "cli/host/host_name.h"
#include "restart/ids/namespaces.h"

namespace cr {
namespace {

constexpr Text kHostOptions[] = {"H", "host", "hosts", "hostlist"};
constexpr Text kHostFileOptions[] = {"f", "hostfile", "machinefile", "machine", "default-hostfile"};
constexpr Text kOneValueOptions[] = {"x",        "map-by",    "bind-to", "rank-by", "wdir",  "wd",
                                     "launcher", "bootstrap", "iface",   "path",    "prefix"};
constexpr Text kTwoValueOptions[] = {"mca", "gmca", "prtemca", "pmixmca", "env", "genv"};

// Devices whose state cannot be saved, and the variables that keep each MPI library from using
// them.
constexpr const char* kDevices[] = {"/dev/infiniband/uverbs*", "/dev/hfi1*", "/dev/cxi*",
                                    "/dev/xpmem", "/dev/knem"};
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

Status check_one_node(const Vector<String>& command) {
  Vector<String> hosts = hosts_on_line(command);
  if (hosts.empty()) add_hosts_from_file(variable("HYDRA_HOST_FILE"), hosts);
  const auto other = std::ranges::find_if_not(hosts, is_this_host);
  if (other != hosts.end()) {
    return failure(quote(base_name(command[0])), " would start ranks on ", quote(*other),
                   "; a job that spans nodes cannot be saved, so run all ranks on this node");
  }
  if (const size_t nodes = nodes_in_allocation(); hosts.empty() && nodes > 1) {
    return failure(quote(base_name(command[0])), " would spread its ranks over the allocation's ",
                   nodes, " nodes; a job that spans nodes cannot be saved, so ask for one node");
  }
  return {};
}

bool names_a_launcher(const String& program, const Vector<String>& command) {
  const auto names_one = [](Text text) {
    return text.find("mpiexec") != Text::npos || text.find("mpirun") != Text::npos;
  };
  // With `needs_mark`, a file counts as a script only if it begins with "#!".
  const auto is_script_that_does = [&](const String& path, bool needs_mark) {
    const auto status = status_of(path);
    if (!status.ok() || !S_ISREG(status->st_mode) || status->st_size > 1 << 16) return false;
    const String text = read_file(path).value_or({});
    return (!needs_mark || text.starts_with("#!")) && names_one(text);
  };
  return std::ranges::any_of(command, names_one) || is_script_that_does(program, true) ||
         (program.ends_with("sh") && command.size() > 1 && is_script_that_does(command[1], false));
}

std::optional<String> find_device() {
  if (forced("rdma-present")) return "an RDMA device";
  for (const char* pattern : kDevices) {
    glob_t found{};
    std::optional<String> path;
    if (glob(pattern, 0, nullptr, &found) == 0) path = found.gl_pathv[0];
    globfree(&found);
    if (path) return path;
  }
  return {};
}

void avoid_devices() {
  const auto device = find_device();
  if (!device) return;
  String kept;
  for (const auto& [name, value] : kWithoutDevices) {
    if (!variable(name).empty() && variable(name) != value)
      kept += cat(kept.empty() ? "" : ", ", name);
    setenv(name, value, 0);
  }
  log_info("MPI will use shared memory and TCP, since ", *device, " cannot be saved");
  if (!kept.empty()) log_warning("your own ", kept, " may still choose ", *device);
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

}  // namespace

Status prepare_for_mpi(const String& program, const Vector<String>& command) {
  const Text name = base_name(command[0]);
  if (name == "srun") return refuse_remote_starter(name);
  if (is_mpi_launcher(name)) {
    CR_TRY(check_one_node(command));
  } else if (!names_a_launcher(program, command)) {
    return {};
  }
  // Within an allocation, MPICH would have the scheduler start even the ranks on this node.
  if (nodes_in_allocation() == 1) {
    setenv("HYDRA_LAUNCHER", "fork", 1);
    setenv("I_MPI_HYDRA_BOOTSTRAP", "fork", 1);
    // Slurm puts arguments for srun in these two variables.
    unsetenv("HYDRA_LAUNCHER_EXTRA_ARGS");
    unsetenv("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS");
    keep_open_mpi_local();
  }
  avoid_devices();
  if (!probe_namespaces().ok()) setenv("UCX_TLS", "^sysv", 0);  // See kWithoutDevices.
  return {};
}

}  // namespace cr
