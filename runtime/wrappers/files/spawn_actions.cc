#include "runtime/wrappers/files/spawn_actions.h"

#include "runtime/files/opening.h"

namespace cr {
namespace {

// An entry of glibc's list of file actions. The layout is private, so has_known_layout() checks it.
struct SpawnAction {
  enum Kind : int { kOpen = 2, kChangeDirectory = 3, kChangeToDescriptor = 4 };

  Kind kind;
  union {
    struct {
      int fd;
      const char* path;
      int flags;
      mode_t mode;
    } open;
    const char* directory;
    int directory_fd;
  };
};

std::span<const SpawnAction> actions_in(const posix_spawn_file_actions_t& list) {
  return {reinterpret_cast<const SpawnAction*>(list.__actions), static_cast<size_t>(list.__used)};
}

bool has_known_layout() {
  posix_spawn_file_actions_t sample;
  posix_spawn_file_actions_init(&sample);
  const bool is_made = posix_spawn_file_actions_addclose(&sample, 0) == 0 &&
                       posix_spawn_file_actions_addopen(&sample, 1, "sample", O_EXCL, 0612) == 0;
  const SpawnAction* second = is_made ? &actions_in(sample)[1] : nullptr;
  const bool is_known = is_made && second->kind == SpawnAction::kOpen && second->open.fd == 1 &&
                        second->open.flags == O_EXCL && second->open.mode == 0612;
  posix_spawn_file_actions_destroy(&sample);
  return is_known;
}

// Records each action in `rest` that creates or truncates a file, and then calls `spawn`. It
// recurses, so that every OpenChange stays alive until the spawn has returned.
int spawn_after(std::span<const SpawnAction> rest, int directory, FunctionRef<int()> spawn) {
  for (; !rest.empty(); rest = rest.subspan(1)) {
    const SpawnAction& action = rest[0];
    if (action.kind == SpawnAction::kChangeToDescriptor) directory = action.directory_fd;
    if (action.kind == SpawnAction::kChangeDirectory) {
      const Fd next(sys(SYS_openat, directory, action.directory, O_PATH | O_CLOEXEC));
      return spawn_after(rest.subspan(1), next.get(), spawn);
    }
    if (action.kind != SpawnAction::kOpen || (action.open.flags & (O_CREAT | O_TRUNC)) == 0)
      continue;
    // Each scope is a temporary, because the child would inherit the signals that it blocks.
    OpenChange change(JournalScope(), directory, action.open.path, action.open.flags);
    const int error = spawn_after(rest.subspan(1), directory, spawn);
    // Even a failed spawn may have created the file, so check whether it exists.
    FileStatus status{};
    change.finish(JournalScope(), PathArgument{directory, action.open.path}.get_status(status) == 0,
                  -1);
    return error;
  }
  return spawn();
}

}  // namespace

int record_spawn_actions(const posix_spawn_file_actions_t* actions, FunctionRef<int()> spawn) {
  if (journal_tag == 0 || actions == nullptr) return spawn();
  if (has_known_layout()) return spawn_after(actions_in(*actions), AT_FDCWD, spawn);
  note_unobserved_program("posix_spawn");
  return spawn();
}

}  // namespace cr
