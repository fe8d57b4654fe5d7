// The API as Fortran calls it. include/ckpt/ckpt_module.f90 has the other side.
#include <ckpt.h>

#include "runtime/api/fortran_text.h"
#include "runtime/core/job.h"

namespace {

// An optional argument that is absent arrives as null.
template <class Integer>
void report(Integer* status, int outcome) {
  if (status != nullptr) *status = outcome;
}

}  // namespace

// These functions serve programs that do not use the module. There is then no telling whether a
// status was passed, so they take none.
CR_EXPORT void ckpt_() { ckpt(); }
CR_EXPORT void ckpt_and_exit_() { ckpt_and_exit(); }
// g77 and -ff2c add a second underscore to a name that has one.
CR_EXPORT void ckpt_and_exit__() { ckpt_and_exit(); }

CR_EXPORT void ckpt_fortran_save(int* status) { report(status, ckpt()); }
CR_EXPORT void ckpt_fortran_save_8(int64_t* status) { report(status, ckpt()); }
CR_EXPORT void ckpt_fortran_evict(int* status) { report(status, ckpt_and_exit()); }
CR_EXPORT void ckpt_fortran_evict_8(int64_t* status) { report(status, ckpt_and_exit()); }

CR_EXPORT void ckpt_fortran_set_image_(const char* path, int* status, size_t size) {
  report(status, ckpt_set_image(cr::FortranPath(path, size).c_str()));
}

CR_EXPORT void ckpt_fortran_set_image_8_(const char* path, int64_t* status, size_t size) {
  report(status, ckpt_set_image(cr::FortranPath(path, size).c_str()));
}

CR_EXPORT void ckpt_fortran_last_error_(char* message, size_t size) {
  const size_t filled = std::string_view(ckpt_last_error()).copy(message, size);
  std::fill(message + filled, message + size, ' ');
}
