#include "runtime/files/real_paths.h"

namespace cr {

using namespace journal;

namespace {

constexpr int kMaxLinks = 40;

bool read_link_into(const char* link, PathText& target) {
  return target.add_from(
      [&](char* room, size_t size) { return sys(SYS_readlinkat, AT_FDCWD, link, room, size); });
}

bool find_path_of_descriptor(int fd, PathText& real) {
  real.shorten(0);
  if (fd == AT_FDCWD) {
    real.add_from([](char* room, size_t size) { return sys(SYS_getcwd, room, size) - 1; });
  } else {
    read_link_into(StackText<48>().add("/proc/thread-self/fd/").add_number(fd).c_str(), real);
  }
  return real.text().starts_with('/');
}

// Caches the last directory, because asking the kernel for a directory's path costs several times
// as much as a stat() of it.
bool find_path_of_directory(const JournalScope& scope, int base, const PathText& directory,
                            PathText& real) {
  FileStatus status{};
  if (sys(SYS_newfstatat, base, directory.c_str(), &status, 0) < 0) return false;
  const Header& header = scope.log.header();
  const uint64_t identity[] = {status.st_dev,    status.st_ino,     header.facts.epoch,
                               header.facts.tag, header.generation, header.directories_removed};
  const uint64_t key =
      hash_bytes(bytes_of(directory.text()),
                 hash_bytes({reinterpret_cast<const uint8_t*>(identity), sizeof identity}, 0));
  CachedDirectory& known = scope.buffers().known;
  if (known.key != key) {
    bool found = false;
    const auto look_up = [&](int from, const char* path) {
      const long fd = sys(SYS_openat, from, path, O_PATH | O_CLOEXEC);
      found = fd >= 0 && find_path_of_descriptor(Fd(fd).get(), known.path);
      return fd;
    };
    known.key = 0;
    if (look_up(base, directory.c_str()) == -EMFILE) {
      const bool is_absolute = directory.text().starts_with('/');
      if (!is_absolute && !find_path_of_descriptor(base, real)) return false;
      real.shorten(is_absolute ? 0 : PATH_MAX).add("/").add(directory.text());
      run_with_empty_descriptor_table([&] { look_up(AT_FDCWD, real.c_str()); });
    }
    if (!found) return false;
    known.key = key;
  }
  real.shorten(0).add(known.path.text());
  return true;
}

// Resolves all but the last component of the path in the scope's spare buffer.
bool find_path_of_name(const JournalScope& scope, int base, PathText& real) {
  PathText& path = scope.buffers().spare;
  while (path.text().size() > 1 && path.text().ends_with('/')) path.shorten(path.text().size() - 1);
  StackText<NAME_MAX + 1> name;
  name.add(base_name(path.text()));
  if (name.text().empty() || name.text() == "." || name.text() == "..")
    return find_path_of_directory(scope, base, path, real);
  path.shorten(path.text().size() - name.text().size());
  if (!(path.text().empty() ? find_path_of_descriptor(base, real)
                            : find_path_of_directory(scope, base, path, real)))
    return false;
  return !real.add(real.text() == "/" ? "" : "/").add(name.text()).full();
}

}  // namespace

bool find_real_path(const JournalScope& scope, PathArgument argument, PathText& real) {
  if (argument.path == nullptr) return find_path_of_descriptor(argument.directory, real);
  PathText& next = scope.buffers().spare;
  next.shorten(0).add(argument.path);
  for (int links = 0; links < kMaxLinks; links++) {
    if (!find_path_of_name(scope, argument.directory, real)) return false;
    if (!argument.follows_link || !read_link_into(real.c_str(), next.shorten(0))) return true;
    if (next.text().starts_with('/')) continue;
    real.shorten(real.text().rfind('/') + 1).add(next.text());
    next.shorten(0).add(real.text());
  }
  return false;
}

}  // namespace cr
