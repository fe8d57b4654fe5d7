// Wrappers of the calls that read a symbolic link, for the sake of /proc/self/exe.
#include <unistd.h>

#include <cstdlib>

#include "runtime/core/program_link.h"
#include "runtime/core/wrapped_function.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" ssize_t __readlink_chk(const char* path, char* out, size_t size, size_t room);
extern "C" char* __realpath_chk(const char* path, char* out, size_t room);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace cr {
namespace {

// The real call comes first, so that it reports bad arguments.
ssize_t correct_link(const char* path, char* out, size_t size, ssize_t result) {
  const char* const target = result < 0 ? path : resolve_program_link(path);
  return target == path ? result : static_cast<ssize_t>(Text(target).copy(out, size));
}

}  // namespace

}  // namespace cr

using namespace cr;

CR_WRAPPER ssize_t readlink(const char* path, char* out, size_t size) {
  return correct_link(path, out, size, CR_NEXT(readlink)(path, out, size));
}

CR_WRAPPER ssize_t readlinkat(int directory, const char* path, char* out, size_t size) {
  return correct_link(path, out, size, CR_NEXT(readlinkat)(directory, path, out, size));
}

CR_WRAPPER ssize_t __readlink_chk(const char* path, char* out, size_t size, size_t room) {
  return correct_link(path, out, size, CR_NEXT(__readlink_chk)(path, out, size, room));
}

CR_WRAPPER char* realpath(const char* path, char* out) {
  return CR_NEXT(realpath, kInLibc, "GLIBC_2.3")(resolve_program_link(path), out);
}

CR_WRAPPER char* __realpath_chk(const char* path, char* out, size_t room) {
  return CR_NEXT(__realpath_chk)(resolve_program_link(path), out, room);
}

CR_WRAPPER char* canonicalize_file_name(const char* path) { return realpath(path, nullptr); }
