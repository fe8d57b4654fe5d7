// Condor's restart(). It has a file to itself, so that the linker leaves it out of a program that
// defines its own restart().
#include <ckpt/condor.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ckpt/base/result.h"
#include "runtime/api/api.h"
#include "runtime/condor/image.h"

namespace {

[[noreturn]] void refuse(const char* what, const char* reason) {
  dprintf(STDERR_FILENO, "ckpt: %s%s\n", what, reason);
  std::exit(cr::kExitFailed);
}

bool copy_all(int from, int to) {
  char buffer[16384];
  for (;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(from, buffer, sizeof buffer));
    if (size <= 0) return size == 0;
    for (ssize_t done = 0; done < size;) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(to, buffer + done, size - done));
      if (written < 0) return false;
      done += written;
    }
  }
}

// An image is not read sequentially, so the stream is first copied to a file. Later checkpoints
// replace that file.
void resume_from_stream(int stream) {
  constexpr char kSuffix[] = ".ckpt";
  char path[NAME_MAX + 1];
  snprintf(path, sizeof path, "%.200s-XXXXXX%s", program_invocation_short_name, kSuffix);
  const int file = mkstemps(path, sizeof kSuffix - 1);
  if (file < 0 || !copy_all(stream, file) || close(file) != 0) {
    const int error = errno;
    if (file >= 0) unlink(path);
    refuse("cannot copy the image from its descriptor into the current directory: ",
           std::strerror(error));
  }
  ckpt_resume_from(path);
  unlink(path);
}

}  // namespace

CR_EXPORT void restart() {
  const cr::CondorImage& image = cr::condor_image;
  if (image.stream >= 0) {
    resume_from_stream(image.stream);
  } else {
    ckpt_resume_from(image.path[0] != '\0' ? image.path : nullptr);
  }
  refuse("", ckpt_last_error());
}
