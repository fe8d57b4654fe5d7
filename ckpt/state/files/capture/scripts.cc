#include "ckpt/state/files/capture/scripts.h"

#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

constexpr uint64_t kLargestScript = 4 * kMiB;
constexpr Text kSourceSuffixes =
    "py pl pm sh bash zsh csh ksh r R jl js mjs rb lua tcl m awk bc sql php jar class";
constexpr Text kShells = "sh bash dash ash zsh ksh ksh93 mksh csh tcsh fish busybox";
// Interpreters that read their script piece by piece rather than all at once.
constexpr Text kInterpreters = "R perl tclsh bc dc gnuplot octave octave-cli";
// A shell moves its script to a descriptor above those that the script itself may name.
constexpr int kFirstShellDescriptor = 10;

bool is_among(Text words, Text wanted) {
  while (!words.empty()) {
    if (take_word(words) == wanted) return true;
  }
  return false;
}

bool is_script_of(const CaptureContext& capture, Holder holder, Text path) {
  const Text program = base_name(capture.snapshot.processes[holder.process].program);
  if (is_among(kShells, program)) return holder.number >= kFirstShellDescriptor;
  if (!is_among(kInterpreters, program)) return false;
  const String line =
      read_file(cat(capture.processes[holder.process].proc, "/cmdline")).value_or({});
  Text rest = line;
  for (take_until(rest, '\0'); !rest.empty();) {
    const Text word = take_until(rest, '\0');
    if (!word.starts_with('-') || word.starts_with("--file="))
      return base_name(word.substr(word.find('=') + 1)) == base_name(path);
  }
  return false;
}

}  // namespace

bool is_source_code(Text path) {
  const size_t dot = path.rfind('.');
  return dot != Text::npos && is_among(kSourceSuffixes, path.substr(dot + 1));
}

bool is_script(const ReadableFile& file, const FileUses& uses, const CaptureContext& capture) {
  if (file.size() > kLargestScript || file.name.ends_with(".jar")) return false;
  uint8_t start[2] = {};
  ignore(read_at(file.fd.get(), start, 0, file.name));
  if (text_of(start) == "#!" || is_source_code(file.name)) return true;
  return std::ranges::any_of(uses, [&](const FileUse& use) {
    return use.file != nullptr && std::ranges::any_of(use.file->holders, [&](Holder holder) {
             return is_script_of(capture, holder, file.name);
           });
  });
}

}  // namespace cr
