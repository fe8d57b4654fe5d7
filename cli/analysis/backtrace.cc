#include "cli/analysis/backtrace.h"

#include <algorithm>

#include "cli/analysis/function_names.h"
#include "cli/analysis/unwinder.h"

namespace cr {
namespace {

bool is_runtime_function(Text name) {
  return name.starts_with("cr::") || name == "cr_run_resumable" || name == "cr_return_from_signal";
}

class FrameNamer {
 public:
  FrameNamer(SavedMemory& memory, std::span<const Module> modules)
      : memory_(memory), modules_(modules) {}

  Result<Frame> name(CodeAddress code) {
    Frame frame{.address = code.address};
    const Module* module = module_at(modules_, code.within_function());
    if (module == nullptr) return frame;
    frame.module = module->name;
    frame.module_address = code.address - module->bias;
    if (!names_.contains(module)) {
      CR_ASSIGN(names_[module], FunctionNames::read(memory_, *module));
    }
    if (const Function* function = names_[module].at(code.within_function())) {
      frame.function = demangle(function->symbol);
      frame.function_offset = code.address - function->range.start;
    }
    // In libckpt.so only the exported functions have names, and those are what the job called. In a
    // program that is linked with libckpt.a, the runtime's internal functions have names too.
    frame.in_runtime = is_runtime_library(module->name) ? frame.function.empty()
                                                        : is_runtime_function(frame.function);
    return frame;
  }

 private:
  SavedMemory& memory_;
  std::span<const Module> modules_;
  std::map<const Module*, FunctionNames> names_;
};

}  // namespace

Result<Vector<Backtrace>> read_backtraces(const SavedJob& job, const Process& process) {
  SavedMemory memory(job, process);
  const Vector<Module> modules = read_modules(memory);
  Unwinder unwinder(memory, modules);
  FrameNamer namer(memory, modules);
  Vector<Backtrace> backtraces;
  for (const Thread& thread : process.threads) {
    Backtrace& frames = backtraces.emplace_back();
    for (const CodeAddress code : unwinder.unwind(thread)) {
      CR_ASSIGN(frames.emplace_back(), namer.name(code));
    }
  }
  CR_TRY(memory.read_status());
  return backtraces;
}

}  // namespace cr
