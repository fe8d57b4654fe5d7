#include "runtime/condor/image.h"

#include <ckpt/condor.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "runtime/api/api.h"
#include "runtime/api/fortran_text.h"

cr::CondorImage cr::condor_image;

namespace {

using cr::condor_image;

// Condor's functions return nothing, so a message is the only way to report an error.
void complain(const char* function, const char* reason) {
  dprintf(STDERR_FILENO, "ckpt: %s: %s\n", function, reason);
}

// Puts the path of `fd` into `name`, which must be zeroed. Returns false unless `fd` is a regular
// file that still has a path.
bool find_name(int fd, char (&name)[PATH_MAX]) {
  struct stat status {};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink == 0) return false;
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, name, sizeof name - 1) > 0;
}

// Points the descriptor at /dev/null. If the image stayed open for writing, it would count as one
// of the job's files, and a restart would roll it back to its content before the checkpoint.
void detach(int fd) {
  const int flags = fcntl(fd, F_GETFD) == FD_CLOEXEC ? O_CLOEXEC : 0;
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  dup3(null, fd, flags);
  close(null);
}

}  // namespace

CR_EXPORT void init_image_with_file_name(const char* path) {
  if (ckpt_set_image(path) != 0) complain("init_image_with_file_name", ckpt_last_error());
  condor_image = {};
  if (path == nullptr) return;
  // The program may change its directory before it calls restart().
  if (*path != '/' && getcwd(condor_image.path, PATH_MAX - 1) != nullptr) {
    strncat(condor_image.path, "/", 2);
  }
  strncat(condor_image.path, path, PATH_MAX - 1 - strlen(condor_image.path));
}

CR_EXPORT void init_image_with_file_descriptor(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  if (flags < 0) return complain("init_image_with_file_descriptor", "the descriptor is not open");
  const int access = flags & O_ACCMODE;
  if (char name[PATH_MAX] = {}; find_name(fd, name)) {
    init_image_with_file_name(name);
    if (access != O_RDONLY) detach(fd);
    return;
  }
  if (access != O_WRONLY) condor_image = {.stream = fd};
  if (access != O_RDONLY) {
    complain("init_image_with_file_descriptor",
             "checkpoints can go only to a file that has a name, so they will not go to this "
             "descriptor; use init_image_with_file_name");
  }
}

CR_EXPORT void init_image_with_file_name_(const char* path, size_t size) {
  init_image_with_file_name(cr::FortranPath(path, size).c_str());
}

CR_EXPORT void init_image_with_file_descriptor_(const int* fd) {
  init_image_with_file_descriptor(*fd);
}
