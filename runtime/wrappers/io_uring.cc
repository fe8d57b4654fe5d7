// liburing makes its system calls without libc, so each of its ways to a ring is wrapped.
#include "runtime/wrappers/io_uring.h"

#include <dlfcn.h>

#include "runtime/wrappers/next.h"

namespace cr {
namespace {

template <class Value, class... Args>
Value call_liburing(const char* name, Value if_absent, Args... args) {
  if (is_io_uring_hidden()) return if_absent;
  void* function = dlsym(RTLD_NEXT, name);
  // RTLD_NEXT does not see a library that came with a plug-in.
  for (const char* file : {"liburing.so.2", "liburing-ffi.so.2"}) {
    void* library = function == nullptr ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (library != nullptr) function = dlsym(library, name);
  }
  dlerror();  // The job must not find our error there.
  return function != nullptr ? reinterpret_cast<Value (*)(Args...)>(function)(args...) : if_absent;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int io_uring_setup(unsigned entries, void* parameters) {
  return call_liburing(__func__, -ENOSYS, entries, parameters);
}

CR_WRAPPER int io_uring_queue_init(unsigned entries, void* ring, unsigned flags) {
  return call_liburing(__func__, -ENOSYS, entries, ring, flags);
}

CR_WRAPPER int io_uring_queue_init_params(unsigned entries, void* ring, void* parameters) {
  return call_liburing(__func__, -ENOSYS, entries, ring, parameters);
}

CR_WRAPPER int io_uring_queue_init_mem(unsigned entries, void* ring, void* parameters, void* memory,
                                       size_t size) {
  return call_liburing(__func__, -ENOSYS, entries, ring, parameters, memory, size);
}

CR_WRAPPER void* io_uring_get_probe() { return call_liburing<void*>(__func__, nullptr); }
