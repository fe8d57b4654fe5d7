#include "cli/launch/running_process.h"

#include <elf.h>
#include <sched.h>
#include <unistd.h>

#include "ckpt/job/inheritance.h"
#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"

namespace cr {
namespace {

Vector<String> read_list(int pid, Text name) {
  const String content = read_proc_file(pid, name);
  Vector<String> entries;
  for (Text rest = content; !rest.empty();) entries.emplace_back(take_until(rest, '\0'));
  return entries;
}

// Returns why the process cannot be taken over, or an empty string.
String find_obstacle(int pid, const Isolation& own) {
  const String folder = cat("/proc/", pid);
  if (pid == getpid()) return "it is this command itself; attach from another shell";
  const Isolation found = read_isolation(folder).value_or(own);
  if (found.users != own.users) return "it is another user's or set-uid; attach as its own user";
  if (look_for_marker(pid) == MarkerPresence::kPresent)
    return cat("it is a ckpt job already; use 'ckpt save ", pid, "'");
  const Result<Fd> program = open_file(cat(folder, "/exe"), O_RDONLY);
  if (!program.ok() && program.error().code == EACCES)
    return "it is not dumpable, or its program cannot be read";
  Elf64_Ehdr header{};
  if (program.ok() && pread(program->get(), &header, sizeof header, 0) == sizeof header &&
      read_linkage(program->get(), header) == Linkage::kOtherMachine)
    return "it is a 32-bit program";
  if (!found.root.empty() && (found.namespaces != own.namespaces || found.root != own.root))
    return "it is in a container or in other namespaces; attach from inside them";
  if (found.seccomp_mode != own.seccomp_mode || found.seccomp_filters != own.seccomp_filters)
    return "it has a seccomp filter, which a restart would lose";
  return {};
}

// The kernel puts a script's interpreter in front of the line that the user has typed, and names
// the process after the script, unless env has started the interpreter.
bool has_interpreter_in_front(const RunningProcess& process, Text name) {
  if (process.command.size() < 2 || process.command[1].find('/') == String::npos) return false;
  const String& word = process.command[1];
  const String script = word.starts_with('/') ? word : cat(process.directory, '/', word);
  if (!S_ISREG(status_of(script).value_or({}).st_mode) || access(script.c_str(), X_OK) != 0)
    return false;
  char start[256];
  const Fd file = open_file(script, O_RDONLY).value_or({});
  Text text(start, std::max<ssize_t>(pread(file.get(), start, sizeof start, 0), 0));
  const Text line = take_until(text, '\n');
  return line.starts_with("#!") &&
         (base_name(word).starts_with(name) || line.ends_with(cat("env ", process.command[0])));
}

}  // namespace

Result<RunningProcess> examine_process(int pid) {
  const Result<ProcessStat> stat = read_stat(pid);
  if (!stat.ok() || stat->has_ended())
    return failure("there is no process ", pid, "; has it ended?");
  if (const int group = read_status_number(pid, "Tgid"); group != pid)
    return failure(pid, " is a thread; give the id of its process, ", group);
  CR_ASSIGN(const Isolation own, read_isolation("/proc/self"));
  Vector<int> tree = list_descendants(pid);
  tree.insert(tree.begin(), pid);
  for (const int member : tree) {
    const String obstacle = find_obstacle(member, own);
    // A process that is exiting has no memory any more, and no namespaces either.
    if (obstacle.empty() || read_proc_file(member, "statm").starts_with("0 ") ||
        !read_stat(member).ok())
      continue;
    return failure("cannot attach to process ", member, " (",
                   quote(read_stat(member).value_or({}).name), "): ", obstacle);
  }
  RunningProcess process{
      .pid = pid, .command = read_list(pid, "cmdline"), .environment = read_list(pid, "environ")};
  CR_ASSIGN(process.program, read_link(cat("/proc/", pid, "/exe")));
  CR_ASSIGN(process.directory, read_link(cat("/proc/", pid, "/cwd")));
  if (process.command.empty() || process.command[0].empty()) process.command = {process.program};
  if (has_interpreter_in_front(process, stat->name)) {
    process.command.erase(process.command.begin());
    process.program = process.command[0];
  }
  return process;
}

void take_inheritance_from(int pid, Inheritance& inherited) {
  const auto setting = [&](Text name) { return String(trim(read_proc_file(pid, name))); };
  inherited.limits = current_limits(pid);
  inherited.cpus = allowed_cpus(pid);
  inherited.nice = current_nice(pid);
  inherited.scheduling_policy = sched_getscheduler(pid);
  inherited.scheduling_priority = current_scheduling_priority(pid);
  inherited.oom_score_adj = setting("oom_score_adj");
  inherited.coredump_filter = setting("coredump_filter");
  inherited.isolation = read_isolation(cat("/proc/", pid)).value_or(inherited.isolation);
  inherited.files.clear();
  for (int fd = 0; fd <= STDERR_FILENO; fd++) {
    const Result<FileStatus> status = status_of(cat("/proc/", pid, "/fd/", fd));
    const String info = read_proc_file(pid, cat("fdinfo/", fd));
    const uint64_t flags = parse_unsigned(find_field(info, "flags").value_or(""), 8).value_or(0);
    if (status.ok())
      inherited.files.push_back(
          {fd, status->st_dev, status->st_ino, static_cast<int>(flags & O_ACCMODE)});
  }
}

}  // namespace cr
