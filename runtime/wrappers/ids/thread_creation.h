// Wrappers of the calls that may create a thread. When glibc creates its first thread, it installs
// its own handler for the control signal, so the runtime must claim that signal again. The calls of
// POSIX asynchronous I/O are among them, and their wrappers also record the queued writes in the
// journal.
#pragma once

#include <pthread.h>

namespace cr {

// pthread_create(), for the job and for other wrappers.
int create_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                  void* argument);

void reset_thread_creation_after_fork();

}  // namespace cr
