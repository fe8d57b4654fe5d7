// Wraps the calls that tell a job the name of a pseudo-terminal. A restart cannot choose that name,
// so ckpt warns a job that may remember one; see runtime/core/remembered_names.h.
#include <unistd.h>

#include <cstdlib>

#include "runtime/core/remembered_names.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

// A standard stream is normally the user's terminal, which is no part of the job.
void note_name_of(int fd) {
  if (fd > STDERR_FILENO) note_terminal_name_given();
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER char* ptsname(int fd) noexcept {
  char* const name = CR_NEXT(ptsname)(fd);
  if (name != nullptr) note_name_of(fd);
  return name;
}

CR_WRAPPER int ptsname_r(int fd, char* name, size_t size) noexcept {
  const int error = CR_NEXT(ptsname_r)(fd, name, size);
  if (error == 0) note_name_of(fd);
  return error;
}

CR_WRAPPER char* ttyname(int fd) noexcept {
  char* const name = CR_NEXT(ttyname)(fd);
  if (name != nullptr && Text(name).starts_with("/dev/pts/")) note_name_of(fd);
  return name;
}

CR_WRAPPER int ttyname_r(int fd, char* name, size_t size) noexcept {
  const int error = CR_NEXT(ttyname_r)(fd, name, size);
  if (error == 0 && Text(name).starts_with("/dev/pts/")) note_name_of(fd);
  return error;
}
