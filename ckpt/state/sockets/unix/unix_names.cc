#include "ckpt/state/sockets/unix/unix_names.h"

namespace cr {
namespace {

// Session directories under /tmp do not exist on another node, so they are created again.
void make_private_directories(Text path) {
  if (path.size() <= 1 || status_of(String(path)).ok()) return;
  make_private_directories(directory_name(path));
  sys(SYS_mkdirat, AT_FDCWD, String(path).c_str(), 0700);
}

}  // namespace

UnixName::UnixName(const UnixSocket& socket, const RestoreContext& restore_context)
    : name_(socket.name), mode_(socket.mode & 0777), type_(socket.type) {
  if (!socket.has_path()) return;
  if (name_.starts_with('/')) {
    name_ = path_ = restore_context.relocate(name_);
  } else {
    directory_ = restore_context.relocate(socket.directory);
    path_ = cat(directory_, "/", name_);
  }
}

long UnixName::with_address(FunctionRef<long(const Bytes& address)> call) const {
  if (directory_.empty()) return call(unix_address(name_));
  const Fd here = open_file(".", O_PATH).value_or({});
  long result = sys(SYS_chdir, directory_.c_str());
  if (result >= 0) result = call(unix_address(name_));
  sys(SYS_fchdir, here.get());
  return result;
}

Error UnixName::in_use() const {
  return wrong_host("another program is using the job's socket ",
                    quote(path_.empty() ? show_unix_name(name_) : path_), "; stop it first");
}

Status UnixName::check_free() const {
  if (path_.empty()) {
    CR_ASSIGN(const Fd probe, new_socket(AF_UNIX, type_));
    return bind_to(probe.get(), unix_address(name_)) == -EADDRINUSE ? in_use() : Status();
  }
  const auto status = status_of(path_, AT_SYMLINK_NOFOLLOW);
  if (!status.ok()) return {};
  if (!S_ISSOCK(status->st_mode)) {
    return failure("a file is in the way of the job's socket ", quote(path_), "; move it away");
  }
  // A live socket does not notice this probe. Either its type differs, or connect() only sets the
  // probe's destination.
  CR_ASSIGN(const Fd probe, new_socket(AF_UNIX, SOCK_DGRAM));
  const long result = with_address([&](const Bytes& to) { return connect_to(probe.get(), to); });
  return result == -ECONNREFUSED ? Status() : in_use();
}

Status UnixName::bind(int fd) const {
  CR_TRY(check_free());
  remove_file();
  if (!path_.empty()) make_private_directories(directory_name(path_));
  const long result = with_address([&](const Bytes& address) { return bind_to(fd, address); });
  CR_TRY(check(result, "cannot bind a socket to ", quote(show_unix_name(name_))));
  // The restart itself must be able to connect to the socket.
  if (!path_.empty()) sys(SYS_fchmodat, AT_FDCWD, path_.c_str(), mode_ | 0600);
  return {};
}

void UnixName::remove_file() const {
  if (!path_.empty()) sys(SYS_unlinkat, AT_FDCWD, path_.c_str(), 0);
}

}  // namespace cr
