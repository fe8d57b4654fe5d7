#include "ckpt/state/cpu/x86_64/cpu_variables.h"

#include <algorithm>

#include "ckpt/state/cpu/x86_64/cpu.h"

namespace cr {
namespace {

// Values for glibc's hwcaps tunable, which ignores unknown names. Before glibc 2.33 most names
// ended in _Usable. XSAVEC and XSAVE select the lazy-binding trampoline, and RTM selects string
// functions that use xtest.
constexpr Text kGlibcAboveV3 =
    "-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-AVX512ER,-AVX512PF,-FMA4,-RTM,-XSAVEC,"
    "-AVX512F_Usable,-AVX512DQ_Usable,-FMA4_Usable,-XSAVEC_Usable,";
constexpr Text kGlibcOnlyV3 =
    "-AVX,-AVX2,-FMA,-BMI1,-BMI2,-LZCNT,-MOVBE,-XSAVE,-OSXSAVE,-AVX_Fast_Unaligned_Load,"
    "-AVX_Usable,-AVX2_Usable,-FMA_Usable,";

// Each version of NumPy knows only some of these names, and warns about the others.
constexpr Text kNumpyAboveV3 =
    "X86_V4 AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL "
    "AVX512_SPR";
constexpr Text kNumpyOnlyV3 = " X86_V3 AVX F16C FMA3 AVX2";
constexpr Text kNumpyWarningFilter = "ignore:During parsing environment variable";

// A variable that selects a library's highest instruction set. A value that the user has set is
// kept if it is within the level.
struct IsaVariable {
  Text name;
  Text v2;  // The values within x86-64-v2, best first.
  Text v3;  // The further values within x86-64-v3, best first.
};

constexpr IsaVariable kIsaVariables[] = {
    {"OPENBLAS_CORETYPE", "Nehalem Dunnington Penryn Core2 Prescott", "Haswell Zen Sandybridge"},
    {"MKL_ENABLE_INSTRUCTIONS", "SSE4_2", "AVX2 AVX"},
    {"DNNL_MAX_CPU_ISA", "SSE41", "AVX2 AVX"},
    {"ONEDNN_MAX_CPU_ISA", "SSE41", "AVX2 AVX"},
    {"ATEN_CPU_CAPABILITY", "default", "avx2"},
    // OpenSSL takes masks for cpuid's leaves 1 and 7. Neither level has AES, PCLMULQDQ, RDRAND, ADX
    // or SHA. Leaf 7 is given as a value rather than a mask: BMI1, AVX2 and BMI2 for v3, and 0 for
    // v2.
    {"OPENSSL_ia32cap", "~0x7640180200000000:0x0", "~0x4200080200000000:0x128"},
    {"OMPI_MCA_op", "^avx", "^avx"},
};

bool is_listed(Text word, Text list) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
  };
  while (!list.empty()) {
    if (std::ranges::equal(take_word(list), word, {}, lower, lower)) return true;
  }
  return false;
}

class VariableChanges {
 public:
  explicit VariableChanges(Environment environment) : environment_(environment) {}

  Text present(Text name) const { return find_variable(environment_, name).value_or(""); }
  void set(Text name, Text value) { changes_.push_back({String(name), String(value)}); }

  // Appends `items` to a variable that holds a list, unless they are already there.
  void add(Text name, char separator, Text items) {
    const Text old = present(name);
    if (old.find(items) == Text::npos)
      set(name, old.empty() ? cat(items) : cat(old, separator, items));
  }

  Vector<Option> take() { return std::move(changes_); }

 private:
  Environment environment_;
  Vector<Option> changes_;
};

// The last setting of a tunable wins, so the new setting repeats the user's and adds `masks`.
void limit_glibc(VariableChanges& changes, Text masks) {
  String hwcaps;
  for (Text rest = changes.present("GLIBC_TUNABLES"); !rest.empty();) {
    Text setting = take_until(rest, ':');
    if (take_until(setting, '=').ends_with(".hwcaps")) hwcaps = setting;
  }
  if (hwcaps.ends_with(masks)) return;
  if (!hwcaps.empty() && !hwcaps.ends_with(',')) hwcaps += ',';
  hwcaps += masks;
  // glibc 2.28 calls the tunable glibc.tune.hwcaps.
  changes.add("GLIBC_TUNABLES", ':',
              cat("glibc.tune.hwcaps=", hwcaps, ":glibc.cpu.hwcaps=", hwcaps));
}

}  // namespace

Result<Vector<Option>> cpu_level_variables(CpuLevel level, Environment environment) {
  if (level == CpuLevel::kNative) return Vector<Option>{};
  const std::optional<CpuLevel> highest = host_cpu_level();
  if (!highest) return failure("this CPU is older than x86-64-v2; leave out --cpu");
  // Some libraries obey their variable without checking the CPU, so never exceed this host's level.
  const bool v3 = level == CpuLevel::kV3 && highest == CpuLevel::kV3;

  VariableChanges changes(environment);
  limit_glibc(changes, cat(kGlibcAboveV3, v3 ? "" : kGlibcOnlyV3));
  // NumPy rejects having both variables set.
  if (changes.present("NPY_ENABLE_CPU_FEATURES").empty()) {
    changes.add("NPY_DISABLE_CPU_FEATURES", ' ', cat(kNumpyAboveV3, v3 ? "" : kNumpyOnlyV3));
    changes.add("PYTHONWARNINGS", ',', kNumpyWarningFilter);
  }
  for (const IsaVariable& variable : kIsaVariables) {
    const Text chosen = changes.present(variable.name);
    if (is_listed(chosen, variable.v2) || (v3 && is_listed(chosen, variable.v3))) continue;
    Text choices = v3 ? variable.v3 : variable.v2;
    changes.set(variable.name, take_word(choices));
  }
  return changes.take();
}

}  // namespace cr
