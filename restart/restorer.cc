#include "restart/restorer.h"

#include <sys/wait.h>

#include <cstring>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/record/encoding.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/preload.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"
#include "restart/memory/carried_files.h"
#include "restart/resume.h"

namespace cr {
namespace {

// Marks a process as a restorer. The value is the descriptor of a channel to the keeper.
constexpr Text kRestorerVariable = "CKPT_HOST";
constexpr size_t kSpawnStackSize = 64 * kKiB;

// What the keeper sends to a restorer that runs the job's program.
struct RestorerArgs {
  String image;
  JobContext context;
  // These two fields give the restorer exactly the file, and the checkpoint within it, that the
  // command has checked, even if the path has been replaced since.
  int image_descriptor = -1;
  Bytes image_header;
  bool temporary_capabilities = false;  // The keeper's has_temporary_capabilities().
  Vector<String> newer_images;

  template <class V>
  void fields(V& v) {
    v(1, "image", image);
    v(2, "context", context);
    v(3, "image_descriptor", image_descriptor);
    v(4, "image_header", image_header);
    v(5, "borrowed_capabilities", temporary_capabilities);
    v(6, "newer_images", newer_images);
  }
};

String library_path_entry() {
  constexpr Text kStart = "LD_LIBRARY_PATH=";
  const String environment = read_file("/proc/self/environ").value_or({});
  for (Text rest = environment; !rest.empty();) {
    if (const Text entry = take_until(rest, '\0'); entry.starts_with(kStart)) return String(entry);
  }
  return String(kStart);
}

Result<Fd> inheritable_copy(int fd) {
  return checked_fd(sys(SYS_fcntl, fd, F_DUPFD, 3), "cannot start a process for the job");
}

struct Program {
  const char* const* arguments;
  const char* const* variables;
};

// Closes stderr first, because the dynamic linker's complaint about a library that this host lacks
// would mislead the user. The runtime gets stderr back through the channel.
int execute(void* argument) {
  const Program& program = *static_cast<const Program*>(argument);
  sys(SYS_close, 2);
  sys(SYS_execve, program.arguments[0], program.arguments, program.variables);
  return kExitCannotRun;
}

// Starts the program with the runtime preloaded. It clones as vfork() does, which avoids copying
// the caller's memory.
Result<int> spawn(const String& path, const String& runtime, Channel channel) {
  CR_ASSIGN(const Fd inherited, inheritable_copy(channel.fd()));
  const String preload = cat("LD_PRELOAD=", runtime);
  const String restorer = cat(kRestorerVariable, '=', inherited.get());
  const String libraries = library_path_entry();
  const char* const arguments[] = {path.c_str(), nullptr};
  const char* const variables[] = {preload.c_str(), restorer.c_str(), libraries.c_str(), nullptr};
  Program program{arguments, variables};
  CR_ASSIGN(const Pages stack, Pages::map(kSpawnStackSize));
  const long child =
      cr_clone(CLONE_VM | CLONE_VFORK | SIGCHLD, stack.range().end, execute, &program, nullptr);
  CR_TRY(check(child, "cannot start a process for the job"));
  return static_cast<int>(child);
}

Status send_restorer_args(const Channel& restorer, const RestoreContext& restore_context,
                          int image_descriptor) {
  const ByteView header = storage::stored_form(&restore_context.image.header(), 1);
  const RestorerArgs args{restore_context.image.path(),
                          restore_context.context,
                          image_descriptor,
                          Bytes(header.begin(), header.end()),
                          has_temporary_capabilities(),
                          restore_context.newer_images};
  const int log = 2;
  const bool has_log = sys(SYS_fcntl, log, F_GETFD) == 0;
  return restorer.send(0, encode(args), std::span(&log, has_log ? 1 : 0));
}

// Starts the job's program as the restorer and returns its pid. Returns 0 if the program cannot be
// used, or ended before the runtime took control.
Result<int> start_program_as_restorer(const RestoreContext& restore_context) {
  const String& runtime = restore_context.context.runtime_library;
  if (runtime.empty() || forced("no-program-restorer") ||
      sys(SYS_faccessat, AT_FDCWD, runtime.c_str(), R_OK) < 0)
    return 0;
  const String program =
      find_unchanged_program(restore_context, restore_context.snapshot.processes[0]);
  // The dynamic linker would ignore the preload in a privileged program, which would then run from
  // its beginning.
  if (program.empty() || read_privileges(program.c_str()).may_disable_preload()) return 0;

  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Fd image, inheritable_copy(restore_context.image.fd()));
  CR_ASSIGN(const int child, spawn(program, runtime, std::move(ends.second)));
  if (send_restorer_args(ends.first, restore_context, image.get()).ok()) {
    send_file_comparison(restore_context, restore_context.snapshot.processes[0], ends.first);
    if (ends.first.receive().ok()) return child;
  }
  sys_retry(SYS_wait4, child, nullptr, 0, nullptr);
  return 0;
}

std::optional<uint64_t> channel_to_keeper(Environment environment) {
  return parse_unsigned(find_variable(environment, kRestorerVariable).value_or(""));
}

// Also tells the keeper that the runtime has taken control of this process.
Result<RestorerArgs> receive_restorer_args(const Channel& keeper) {
  CR_ASSIGN(Message message, keeper.receive());
  // The received stderr already has the number 2, unless stdin or stdout is closed.
  for (Fd& log : message.descriptors) {
    if (log.get() == 2) {
      sys(SYS_fcntl, log.release(), F_SETFD, 0);
    } else {
      sys(SYS_dup3, log.get(), 2, 0);
    }
  }
  // With an older glibc, another library's constructor can run before the runtime's and start
  // threads. The keeper then falls back to a fork of itself.
  CR_ASSIGN(const Vector<int> threads, list_numbered("/proc/self/task"));
  if (threads.size() != 1) exit_process(kExitCannotRun);
  CR_TRY(keeper.send(0));
  return decode<RestorerArgs>(message.body);
}

Error resume_for_keeper(Channel keeper) {
  CR_ASSIGN(RestorerArgs args, receive_restorer_args(keeper));
  apply_diagnostics(args.context.settings);
  forward_problems_to(args.context.supervisor);
  if (args.temporary_capabilities) note_temporary_capabilities();
  storage::Header header;
  if (args.image_header.size() != sizeof header) {
    return failure(
        "the ckpt command and its libckpt.so are of different versions; install both again");
  }
  std::memcpy(&header, args.image_header.data(), sizeof header);
  CR_ASSIGN(ImageReader image,
            ImageReader::from_descriptor(Fd(args.image_descriptor), args.image, header));
  CR_ASSIGN(Snapshot snapshot, read_snapshot(image));
  image.forget_record();
  RestoreContext restore_context{.image = std::move(image),
                                 .snapshot = std::move(snapshot),
                                 .context = std::move(args.context),
                                 .comparison_channel = std::move(keeper),
                                 .newer_images = std::move(args.newer_images)};
  return resume_in_place(restore_context, static_cast<int>(sys(SYS_getppid)));
}

}  // namespace

Result<int> start_restorer(RestoreContext& restore_context) {
  enter_namespaces_for_one_process(restore_context);
  PhaseLog phases("restart");
  CR_ASSIGN(const int restorer, start_program_as_restorer(restore_context));
  phases.finish("start the restorer");
  if (restorer != 0) return restorer;
  warn_of_lost_program(restore_context.snapshot.processes[0]);
  const int keeper = own_pid();
  const long child = raw_fork(SIGCHLD);
  CR_TRY(check(child, "cannot start a process for the job"));
  if (child == 0) exit_with(resume_in_place(restore_context, keeper));
  return static_cast<int>(child);
}

bool is_restorer(Environment environment) { return channel_to_keeper(environment).has_value(); }

void run_as_restorer(Environment environment) {
  const std::optional<uint64_t> channel = channel_to_keeper(environment);
  if (channel) exit_with(resume_for_keeper(Channel(Fd(static_cast<long>(*channel)))));
}

}  // namespace cr
