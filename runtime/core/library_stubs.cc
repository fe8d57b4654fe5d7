// The runtime has neither libstdc++ nor malloc, but the standard containers and zstd refer to these
// functions. This file defines them so that the runtime links. Reaching any of them is a bug in
// ckpt.
#include <cstddef>

#include "ckpt/sys/log.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl58-cpp)
namespace std {

void __throw_bad_alloc() { cr::die("internal error: an impossible allocation"); }
void __throw_bad_array_new_length() { __throw_bad_alloc(); }
void __throw_length_error(const char* what) { cr::die(what); }
void __throw_logic_error(const char* what) { cr::die(what); }
void __throw_out_of_range(const char* what) { cr::die(what); }
void __throw_out_of_range_fmt(const char* what, ...) { cr::die(what); }

}  // namespace std

extern "C" {

void* __wrap_malloc(size_t /*size*/) { return nullptr; }
void* __wrap_calloc(size_t /*count*/, size_t /*size*/) { return nullptr; }
void __wrap_free(void* /*block*/) {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl58-cpp)
