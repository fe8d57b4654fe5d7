#include "ckpt/state/cpu/x86_64/cpu.h"

#include <algorithm>
#include <array>

#include "ckpt/state/cpu/x86_64/cpuid.h"

namespace cr {
namespace {

// The cpuid output registers that hold feature bits, named by leaf and register.
enum CpuidRegister : uint8_t {
  k1Ecx,
  k7Ebx,
  k7Ecx,
  k7Edx,
  k7Sub1Eax,
  k7Sub1Edx,
  kXsaveEax,
  kExtendedEcx,
  kExtendedEdx,
  kWordCount,
};

struct Feature {
  Text name;
  CpuidRegister word;
  unsigned bit;
  CpuLevel level;      // The lowest level that includes the feature.
  uint64_t state = 0;  // The XCR0 bits that the kernel must have enabled for the feature.
};

constexpr CpuLevel kV2 = CpuLevel::kV2;
constexpr CpuLevel kV3 = CpuLevel::kV3;
constexpr CpuLevel kNative = CpuLevel::kNative;

// Lists only instructions that programs use and that fault on a CPU without them. Hints such as
// ERMS or HLE, and features that only the kernel uses, are left out. The names are stored in
// images.
constexpr Feature kFeatures[] = {
    {"sse3", k1Ecx, 0, kV2},
    {"ssse3", k1Ecx, 9, kV2},
    {"cx16", k1Ecx, 13, kV2},
    {"sse4_1", k1Ecx, 19, kV2},
    {"sse4_2", k1Ecx, 20, kV2},
    {"popcnt", k1Ecx, 23, kV2},
    {"lahf_lm", kExtendedEcx, 0, kV2},
    {"xsave", k1Ecx, 26, kV3, kLegacyState},
    {"avx", k1Ecx, 28, kV3, kAvxState},
    {"avx2", k7Ebx, 5, kV3, kAvxState},
    {"fma", k1Ecx, 12, kV3, kAvxState},
    {"f16c", k1Ecx, 29, kV3, kAvxState},
    {"bmi1", k7Ebx, 3, kV3},
    {"bmi2", k7Ebx, 8, kV3},
    {"lzcnt", kExtendedEcx, 5, kV3},
    {"movbe", k1Ecx, 22, kV3},
    {"avx512f", k7Ebx, 16, kNative, kAvx512State},
    {"avx512dq", k7Ebx, 17, kNative, kAvx512State},
    {"avx512cd", k7Ebx, 28, kNative, kAvx512State},
    {"avx512bw", k7Ebx, 30, kNative, kAvx512State},
    {"avx512vl", k7Ebx, 31, kNative, kAvx512State},
    {"avx512ifma", k7Ebx, 21, kNative, kAvx512State},
    {"avx512pf", k7Ebx, 26, kNative, kAvx512State},
    {"avx512er", k7Ebx, 27, kNative, kAvx512State},
    {"avx512vbmi", k7Ecx, 1, kNative, kAvx512State},
    {"avx512_vbmi2", k7Ecx, 6, kNative, kAvx512State},
    {"avx512_vnni", k7Ecx, 11, kNative, kAvx512State},
    {"avx512_bitalg", k7Ecx, 12, kNative, kAvx512State},
    {"avx512_vpopcntdq", k7Ecx, 14, kNative, kAvx512State},
    {"avx512_4vnniw", k7Edx, 2, kNative, kAvx512State},
    {"avx512_4fmaps", k7Edx, 3, kNative, kAvx512State},
    {"avx512_vp2intersect", k7Edx, 8, kNative, kAvx512State},
    {"avx512_fp16", k7Edx, 23, kNative, kAvx512State},
    {"avx512_bf16", k7Sub1Eax, 5, kNative, kAvx512State},
    {"avx10", k7Sub1Edx, 19, kNative, kAvx512State},
    {"avx_vnni", k7Sub1Eax, 4, kNative, kAvxState},
    {"avx_ifma", k7Sub1Eax, 23, kNative, kAvxState},
    {"avx_vnni_int8", k7Sub1Edx, 4, kNative, kAvxState},
    {"avx_vnni_int16", k7Sub1Edx, 10, kNative, kAvxState},
    {"avx_ne_convert", k7Sub1Edx, 5, kNative, kAvxState},
    {"amx_tile", k7Edx, 24, kNative, kTileDataState},
    {"amx_bf16", k7Edx, 22, kNative, kTileDataState},
    {"amx_int8", k7Edx, 25, kNative, kTileDataState},
    {"amx_fp16", k7Sub1Eax, 21, kNative, kTileDataState},
    {"amx_complex", k7Sub1Edx, 8, kNative, kTileDataState},
    {"apx_f", k7Sub1Edx, 21, kNative, kApxState},
    {"aes", k1Ecx, 25, kNative},
    {"pclmulqdq", k1Ecx, 1, kNative},
    {"vaes", k7Ecx, 9, kNative, kAvxState},
    {"vpclmulqdq", k7Ecx, 10, kNative, kAvxState},
    {"gfni", k7Ecx, 8, kNative},
    {"sha_ni", k7Ebx, 29, kNative},
    {"sha512", k7Sub1Eax, 0, kNative, kAvxState},
    {"sm3", k7Sub1Eax, 1, kNative, kAvxState},
    {"sm4", k7Sub1Eax, 2, kNative, kAvxState},
    {"adx", k7Ebx, 19, kNative},
    {"rdrand", k1Ecx, 30, kNative},
    {"rdseed", k7Ebx, 18, kNative},
    {"rdtscp", kExtendedEdx, 27, kNative},
    {"rdpid", k7Ecx, 22, kNative},
    {"rtm", k7Ebx, 11, kNative},
    {"pku", k7Ecx, 4, kNative, kProtectionKeyState},
    {"clflushopt", k7Ebx, 23, kNative},
    {"clwb", k7Ebx, 24, kNative},
    {"waitpkg", k7Ecx, 5, kNative},
    {"movdiri", k7Ecx, 27, kNative},
    {"movdir64b", k7Ecx, 28, kNative},
    {"serialize", k7Edx, 14, kNative},
    {"cmpccxadd", k7Sub1Eax, 7, kNative},
    {"xsaveopt", kXsaveEax, 0, kNative, kLegacyState},
    {"xsavec", kXsaveEax, 1, kNative, kLegacyState},
    {"sse4a", kExtendedEcx, 6, kNative},
    {"xop", kExtendedEcx, 11, kNative, kAvxState},
    {"fma4", kExtendedEcx, 16, kNative, kAvxState},
    {"tbm", kExtendedEcx, 21, kNative},
};

bool is_within(const Feature& feature, CpuLevel level) {
  return level == kNative || feature.level == kV2 || feature.level == level;
}

class HostFeatures {
 public:
  HostFeatures() {
    const uint32_t last_leaf = cpuid(0).eax;
    const CpuidLeaf basic = cpuid(1);
    const CpuidLeaf extended = cpuid(0x80000001);
    const CpuidLeaf seven = last_leaf >= 7 ? cpuid(7) : CpuidLeaf{};
    const CpuidLeaf more = seven.eax >= 1 ? cpuid(7, 1) : CpuidLeaf{};
    state_ = enabled_state(basic);
    const CpuidLeaf xsave = state_ != 0 ? cpuid(kXsaveLeaf, 1) : CpuidLeaf{};
    words_ = {basic.ecx, seven.ebx, seven.ecx,    seven.edx,   more.eax,
              more.edx,  xsave.eax, extended.ecx, extended.edx};
  }

  bool has(const Feature& feature) const {
    return (words_[feature.word] >> feature.bit & 1) != 0 &&
           (state_ & feature.state) == feature.state;
  }

  // A feature that only a later version of ckpt knows counts as missing.
  bool has(Text name) const {
    const auto* feature = std::ranges::find(kFeatures, name, &Feature::name);
    return feature != std::end(kFeatures) && has(*feature);
  }

  bool has_all(CpuLevel level) const {
    return std::ranges::all_of(kFeatures, [&](const Feature& feature) {
      return !is_within(feature, level) || has(feature);
    });
  }

 private:
  std::array<uint32_t, kWordCount> words_{};
  uint64_t state_ = 0;
};

String model_name() {
  const CpuidLeaf parts[] = {cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  Text name(reinterpret_cast<const char*>(parts), sizeof parts);
  return String(trim(take_until(name, '\0')));
}

// Returns advice on the --cpu level that would let a future job move to this host.
String portability_advice(const HostFeatures& host) {
  if (!host.has_all(kV2)) return {};
  return cat(" A job that is first started with --cpu x86-64-", host.has_all(kV3) ? "v3" : "v2",
             " can move here.");
}

}  // namespace

Cpu capture_cpu(CpuLevel level, const Cpu* earlier) {
  Cpu cpu{.model = model_name(), .layout = host_vector_layout()};
  // Keep the earlier features, since the job may have selected code on any host that it has run on.
  if (earlier != nullptr) cpu.features = earlier->features;
  const HostFeatures host;
  for (const Feature& feature : kFeatures) {
    const bool listed = std::ranges::find(cpu.features, feature.name) != cpu.features.end();
    if (!listed && is_within(feature, level) && host.has(feature))
      cpu.features.emplace_back(feature.name);
  }
  return cpu;
}

Status check_cpu(const Cpu& saved) {
  constexpr size_t kLongestName = 32;
  constexpr size_t kLongestList = 2000;
  const HostFeatures host;
  String missing;
  for (const Text name : saved.features) {
    if (missing.size() < kLongestList && !host.has(name))
      missing += cat(" ", printable(name.substr(0, kLongestName)));
  }
  if (missing.empty()) return {};
  return wrong_host("this CPU lacks instruction sets that the job may be using:", missing,
                    ". Resume it on a host like the one that saved it (", printable(saved.model),
                    "), or risk SIGILL with --allow cpu.", portability_advice(host));
}

std::optional<CpuLevel> host_cpu_level() {
  const HostFeatures host;
  for (const CpuLevel level : {kV3, kV2}) {
    if (host.has_all(level)) return level;
  }
  return std::nullopt;
}

}  // namespace cr
