#include "runtime/startup/python_path.h"

#include <alloca.h>

#include <cstdlib>

#include "ckpt/base/text.h"
#include "runtime/core/job.h"

namespace cr {

void offer_python_module(const char* program) {
  constexpr Text kDirectory = "/ckpt-python";
  const Text name = base_name(program != nullptr ? program : "");
  const bool is_python =
      name.starts_with("python") || name.starts_with("pypy") || name.starts_with("platform-python");
  if (!is_python || job.runtime_library[0] != '/') return;
  const char* const given = std::getenv("PYTHONPATH");
  const Text before = given != nullptr ? given : "";
  const Text libraries = directory_name(job.runtime_library);
  auto* const path =
      static_cast<char*>(alloca(before.size() + libraries.size() + kDirectory.size() + 2));
  char* end = path + before.copy(path, Text::npos);
  if (!before.empty()) *end++ = ':';
  const char* const added = end;
  end += libraries.copy(end, Text::npos);
  end[kDirectory.copy(end, Text::npos)] = '\0';
  if (before.find(added) == Text::npos) setenv("PYTHONPATH", path, 1);
}

}  // namespace cr
