#pragma once

#include <pthread.h>

namespace cr {

// pthread_create(), for the job and for other wrappers.
int create_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                  void* argument);

void reset_thread_creation_after_fork();

}  // namespace cr
