// Wrappers of the calls that close or replace a descriptor, whose number may then refer to another
// file. The wrappers of dup(), dup2() and dup3() are in ../waits/duplicates.cc.
#include <unistd.h>

#include <cstdarg>

#include "runtime/core/remembered_names.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/content_changes.h"
#include "runtime/files/descriptor_cache.h"

using namespace cr;

CR_WRAPPER int close(int fd) {
  return static_cast<int>(record_close(fd, [&] { return CR_NEXT(close)(fd); }));
}

CR_WRAPPER int close_range(unsigned first, unsigned last, int flags) {
  forget_all_descriptors();
  return CR_NEXT(close_range, Home{34})(first, last, flags);
}

CR_WRAPPER void closefrom(int first) {
  forget_all_descriptors();
  CR_NEXT(closefrom, Home{34})(first);
}

CR_WRAPPER int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const int result = CR_NEXT(fcntl)(fd, command, argument);
  if (command == F_SETOWN) note_pid_handed_back(static_cast<int>(address_of(argument)));
  if (command == F_SETFL) forget_descriptor(fd);  // It may have changed O_APPEND.
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? forget_descriptor(result) : result;
}

CR_WRAPPER_ALIAS(fcntl64, fcntl);
