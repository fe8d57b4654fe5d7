#include "restart/hosting.h"

#include <sys/wait.h>

#include <cstring>

#include "ckpt/image/encoding.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/task.h"
#include "restart/carried_files.h"
#include "restart/namespaces.h"
#include "restart/resume.h"

namespace cr {
namespace {

// Its value is the descriptor of a channel to the keeper.
constexpr Text kHostVariable = "CKPT_HOST";
constexpr size_t kSpawnStackSize = 64 * kKiB;

struct Assignment {
  String image;
  JobContext context;
  // The very file and generation that the command has checked.
  int image_descriptor = -1;
  Bytes image_header;
  bool borrowed_capabilities = false;

  template <class V>
  void fields(V& v) {
    v(1, "image", image);
    v(2, "context", context);
    v(3, "image_descriptor", image_descriptor);
    v(4, "image_header", image_header);
    v(5, "borrowed_capabilities", borrowed_capabilities);
  }
};

// The dynamic linker ignores the preload for a privileged program, which would then start over.
bool takes_preload(const String& program) {
  const Result<FileStatus> status = status_of(program);
  return status.ok() && (status->st_mode & (S_ISUID | S_ISGID)) == 0 &&
         sys(SYS_getxattr, program.c_str(), "security.capability", nullptr, 0) < 0 &&
         sys(SYS_getuid) == sys(SYS_geteuid) && sys(SYS_getgid) == sys(SYS_getegid);
}

String library_path_entry() {
  constexpr Text kStart = "LD_LIBRARY_PATH=";
  const String environment = read_file("/proc/self/environ").value_or({});
  for (Text rest = environment; !rest.empty();) {
    if (const Text entry = take_until(rest, '\0'); entry.starts_with(kStart)) return String(entry);
  }
  return String(kStart);
}

Result<Fd> inheritable_copy(int fd) {
  return adopt(sys(SYS_fcntl, fd, F_DUPFD, 3), "cannot start a process for the job");
}

struct Program {
  const char* const* arguments;
  const char* const* variables;
};

// The dynamic linker's complaint about a library that this node lacks would only mislead, so stderr
// is closed; the runtime gets it back through the channel.
int execute(void* argument) {
  const Program& program = *static_cast<const Program*>(argument);
  sys(SYS_close, 2);
  sys(SYS_execve, program.arguments[0], program.arguments, program.variables);
  return kExitCannotRun;
}

// As vfork() does it, which spares copying the caller's memory.
Result<int> spawn(const String& path, const String& runtime, Channel channel) {
  CR_ASSIGN(const Fd inherited, inheritable_copy(channel.fd()));
  const String preload = cat("LD_PRELOAD=", runtime);
  const String host = cat(kHostVariable, '=', inherited.get());
  const String libraries = library_path_entry();
  const char* const arguments[] = {path.c_str(), nullptr};
  const char* const variables[] = {preload.c_str(), host.c_str(), libraries.c_str(), nullptr};
  Program program{arguments, variables};
  CR_ASSIGN(const Pages stack, Pages::map(kSpawnStackSize));
  const long child =
      cr_clone(CLONE_VM | CLONE_VFORK | SIGCHLD, stack.range().end, execute, &program, nullptr);
  CR_TRY(check(child, "cannot start a process for the job"));
  return static_cast<int>(child);
}

Status send_assignment(const Channel& host, const Restoration& restoration, int image_descriptor) {
  const ByteView header = storage::stored_form(&restoration.image.header(), 1);
  const Assignment assignment{restoration.image.path(), restoration.context, image_descriptor,
                              Bytes(header.begin(), header.end()), has_borrowed_capabilities()};
  const int log = 2;
  const bool has_log = sys(SYS_fcntl, log, F_GETFD) == 0;
  return host.send(0, encode(assignment), std::span(&log, has_log ? 1 : 0));
}

// Returns 0 if the program did not get as far as the runtime.
Result<int> try_program(const Restoration& restoration) {
  const String& runtime = restoration.context.runtime_library;
  if (runtime.empty() || forced("no-program-host") ||
      sys(SYS_faccessat, AT_FDCWD, runtime.c_str(), R_OK) < 0)
    return 0;
  const String program = find_unchanged_program(restoration, restoration.snapshot.processes[0]);
  if (program.empty() || !takes_preload(program)) return 0;

  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Fd image, inheritable_copy(restoration.image.fd()));
  CR_ASSIGN(const int child, spawn(program, runtime, std::move(ends.second)));
  if (send_assignment(ends.first, restoration, image.get()).ok()) {
    scout_files(restoration, restoration.snapshot.processes[0], ends.first);
    if (ends.first.receive().ok()) return child;
  }
  sys_retry(SYS_wait4, child, nullptr, 0, nullptr);
  return 0;
}

std::optional<uint64_t> channel_to_keeper(Environment environment) {
  return parse_unsigned(find_variable(environment, kHostVariable).value_or(""));
}

Result<Assignment> accept_assignment(const Channel& keeper) {
  CR_ASSIGN(Message message, keeper.receive());
  // It lands on 2 by itself unless stdin or stdout is closed.
  for (Fd& log : message.descriptors) {
    if (log.get() == 2) {
      sys(SYS_fcntl, log.release(), F_SETFD, 0);
    } else {
      sys(SYS_dup3, log.get(), 2, 0);
    }
  }
  // With an older glibc, another library's constructor can come first and start threads.
  CR_ASSIGN(const Vector<int> threads, list_numbered("/proc/self/task"));
  if (threads.size() != 1) exit_process(kExitCannotRun);
  CR_TRY(keeper.send(0));
  return decode<Assignment>(message.body);
}

Error host_assignment(Channel keeper) {
  CR_ASSIGN(Assignment assignment, accept_assignment(keeper));
  apply_diagnostics(assignment.context.settings);
  if (assignment.borrowed_capabilities) note_borrowed_capabilities();
  storage::Header header;
  if (assignment.image_header.size() != sizeof header) {
    return failure(
        "the ckpt command and its libckpt.so are of different versions; install both again");
  }
  std::memcpy(&header, assignment.image_header.data(), sizeof header);
  CR_ASSIGN(ImageReader image,
            ImageReader::take_over(Fd(assignment.image_descriptor), assignment.image, header));
  CR_ASSIGN(Snapshot snapshot, read_snapshot(image));
  Restoration restoration{.image = std::move(image),
                          .snapshot = std::move(snapshot),
                          .context = std::move(assignment.context),
                          .scout = std::move(keeper)};
  return resume_in_place(restoration, static_cast<int>(sys(SYS_getppid)));
}

}  // namespace

Result<int> start_host(Restoration& restoration) {
  enter_namespaces_for_one_process(restoration);
  CR_ASSIGN(const int host, try_program(restoration));
  if (host != 0) return host;
  warn_of_lost_program(restoration.snapshot.processes[0]);
  const int keeper = own_pid();
  const long child = raw_fork(SIGCHLD);
  CR_TRY(check(child, "cannot start a process for the job"));
  if (child == 0) exit_with(resume_in_place(restoration, keeper));
  return static_cast<int>(child);
}

bool is_host(Environment environment) { return channel_to_keeper(environment).has_value(); }

void serve_as_host(Environment environment) {
  const std::optional<uint64_t> channel = channel_to_keeper(environment);
  if (channel) exit_with(host_assignment(Channel(Fd(static_cast<long>(*channel)))));
}

}  // namespace cr
