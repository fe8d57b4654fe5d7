#include "runtime/core/wrapped_function.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <gnu/libc-version.h>

#include "ckpt/base/text.h"
#include "ckpt/sys/forced.h"

// The linker defines these at the two ends of the section.
extern "C" [[gnu::visibility("hidden")]] cr::WrappedFunction __start_ckpt_wrapped[];
extern "C" [[gnu::visibility("hidden")]] cr::WrappedFunction __stop_ckpt_wrapped[];

// The linker would otherwise export them.
asm(".hidden __start_ckpt_wrapped, __stop_ckpt_wrapped");

namespace cr {
namespace {

constexpr uint64_t kOldestGlibc = 28;
constexpr const char* kLibraryFiles[] = {LIBC_SO, LIBPTHREAD_SO, LIBRT_SO, LIBANL_SO};

std::span<WrappedFunction> wrapped_functions() {
  return {+__start_ckpt_wrapped, +__stop_ckpt_wrapped};
}

int missing_function() { return with_errno(-ENOSYS); }

// Resolves all functions of a library at once, since the next one to be called may be
// pthread_kill() in a signal handler.
void resolve_library(Library library) {
  void* handle = nullptr;
  for (WrappedFunction& function : wrapped_functions()) {
    if (function.home().library != library || function.resolve_in(RTLD_NEXT)) continue;
    // RTLD_NEXT does not see a library that came with a plug-in.
    if (handle == nullptr) handle = dlopen(kLibraryFiles[static_cast<int>(library)], RTLD_LAZY);
    if (handle != nullptr) function.resolve_in(handle);
  }
}

}  // namespace

uint64_t glibc_minor_version() {
  if (forced("no-merged-libc")) return kOldestGlibc;
  Text version = gnu_get_libc_version();
  take_until(version, '.');
  return parse_unsigned(take_until(version, '.')).value_or(kOldestGlibc);
}

bool WrappedFunction::resolve_in(void* handle) {
  if (address_ != nullptr) return true;
  void* found = version_ != nullptr ? dlvsym(handle, name_, version_) : dlsym(handle, name_);
  if (found == nullptr) {
    dlerror();  // The job must not find our error there.
    return false;
  }
  address_ = found;
  return true;
}

void* WrappedFunction::resolve_late() {
  const int saved_errno = errno;
  if (home_.library != Library::kLibc) resolve_library(home_.library);
  if (!resolve_in(RTLD_NEXT)) address_ = reinterpret_cast<void*>(missing_function);
  errno = saved_errno;
  return address_;
}

// A dlsym() that fails calls malloc, which is not safe this early. So a function that this glibc
// may lack is looked up only when the job first calls it.
void resolve_wrapped_functions() {
  const uint64_t version = glibc_minor_version();
  for (WrappedFunction& function : wrapped_functions()) {
    if (function.home().since <= version) function.resolve_in(RTLD_NEXT);
  }
}

}  // namespace cr
