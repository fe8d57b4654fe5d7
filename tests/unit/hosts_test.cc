// Tests what changes between hosts: the instruction sets, the register layout and the vDSO.

#include <gtest/gtest.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/cpu/x86_64/cpu_frame.h"
#include "ckpt/state/cpu/x86_64/cpu_variables.h"
#include "ckpt/sys/clock.h"
#include "restart/memory/x86_64/lazy_binding.h"
#include "restart/memory/x86_64/vdso.h"
#include "restart/memory/x86_64/vdso_symbols.h"

namespace cr {
namespace {

bool mentions(const Status& status, Text words) {
  return !status.ok() && status.error().message.find(words) != Text::npos;
}

TEST(Cpu, AcceptsItselfAndNamesWhatItLacks) {
  Cpu cpu = capture_cpu(CpuLevel::kNative, nullptr);
  EXPECT_TRUE(check_cpu(cpu).ok());
  EXPECT_FALSE(vector_layout_differs(cpu));
  // No real CPU has both of the first two instruction sets.
  cpu.features.insert(cpu.features.end(), {"xop", "avx512er", "future\x1b"});
  const Status refusal = check_cpu(cpu);
  EXPECT_TRUE(mentions(refusal, " xop") || mentions(refusal, " avx512er"));
  EXPECT_TRUE(mentions(refusal, "future") && mentions(refusal, "--allow cpu"));
  EXPECT_FALSE(mentions(refusal, "\x1b") || mentions(refusal, "sse3"));
  EXPECT_EQ(refusal.error().exit_status, kExitWrongHost);
}

TEST(Cpu, AsksForItsLevelAndForWhatEarlierHostsHad) {
  const Cpu earlier{.features = {"xop", "sse3"}};
  const Vector<String> expected = {"xop",    "sse3",   "ssse3",  "cx16",
                                   "sse4_1", "sse4_2", "popcnt", "lahf_lm"};
  EXPECT_EQ(capture_cpu(CpuLevel::kV2, &earlier).features, expected);
}

TEST(CpuVariables, KeepTheUsersSettingsWithinTheLevelAndSettleAtOnce) {
  const char* const users[] = {"GLIBC_TUNABLES=glibc.cpu.hwcaps=-ERMS:glibc.malloc.check=3",
                               "OPENBLAS_CORETYPE=SkylakeX", "MKL_ENABLE_INSTRUCTIONS=sse4_2",
                               nullptr};
  const auto changes = cpu_level_variables(CpuLevel::kV2, users);
  ASSERT_TRUE(changes.ok());
  Vector<String> lines;
  for (const Option& change : *changes) lines.push_back(cat(change.name, "=", change.value));
  Vector<const char*> held;
  for (const String& line : lines) held.push_back(line.c_str());
  held.push_back(nullptr);

  EXPECT_EQ(find_variable(held.data(), "OPENBLAS_CORETYPE"), "Nehalem");
  EXPECT_FALSE(find_variable(held.data(), "MKL_ENABLE_INSTRUCTIONS"));
  const Text tunables = *find_variable(held.data(), "GLIBC_TUNABLES");
  EXPECT_NE(tunables.find("glibc.malloc.check=3:"), Text::npos);
  EXPECT_NE(tunables.find(":glibc.cpu.hwcaps=-ERMS,-AVX512F,"), Text::npos);
  held.insert(held.begin(), users[2]);
  EXPECT_TRUE(cpu_level_variables(CpuLevel::kV2, held.data())->empty());
}

VectorLayout nehalem() { return {0, 0xffff, {}}; }
VectorLayout haswell() { return {0x7, 0xffff, {{2, 576, 256}}}; }
VectorLayout zen4() {
  return {
      0x2e7, 0x2ffff, {{2, 576, 256}, {5, 832, 64}, {6, 896, 512}, {7, 1408, 1024}, {9, 2432, 8}}};
}
VectorLayout sapphire_rapids() {
  return {0x602e7,
          0xffff,
          {{2, 576, 256},
           {5, 1088, 64},
           {6, 1152, 512},
           {7, 1664, 1024},
           {9, 2688, 8},
           {17, 2752, 64},
           {18, 2816, 8192}}};
}

// A frame as the kernel writes it. Each component that is in use is filled with its own number.
Bytes frame(const VectorLayout& layout, uint64_t room, uint32_t size, uint64_t in_use) {
  LegacyArea legacy{.mxcsr = 0x21f80 & layout.mxcsr_mask, .mxcsr_mask = layout.mxcsr_mask};
  std::memset(legacy.registers, 0xee, sizeof legacy.registers);
  legacy.sizes = {FrameSizeWords::kMagic, size + 4, room, size};
  Bytes bytes(size + 4);
  std::memcpy(bytes.data(), &legacy, sizeof legacy);
  std::memcpy(&bytes[512], &in_use, sizeof in_use);
  std::memcpy(&bytes[size], &FrameSizeWords::kClosingMagic, 4);
  for (const VectorComponent& part : layout.components) {
    if ((in_use >> part.index & 1) != 0) std::fill_n(&bytes[part.offset], part.size, part.index);
  }
  return bytes;
}

TEST(VectorState, MovesBetweenVendorsWithoutRoomForUnusedTiles) {
  EXPECT_EQ(
      *convert_vector_state(zen4(), sapphire_rapids(), frame(zen4(), 0x2e7, 2440, 0x2e7), false),
      frame(sapphire_rapids(), 0x202e7, 2816, 0x2e7));
}

TEST(VectorState, KeepsTilesThatAreInUse) {
  const Bytes saved = frame(sapphire_rapids(), 0x602e7, 11008, 0x60007);
  EXPECT_EQ(*convert_vector_state(sapphire_rapids(), sapphire_rapids(), saved, false), saved);
  EXPECT_TRUE(mentions(convert_vector_state(sapphire_rapids(), zen4(), saved, false), "AMX"));
}

TEST(VectorState, DropsDataOnlyIfAllowed) {
  const Bytes expected = frame(haswell(), 0x7, 832, 0x7);
  EXPECT_EQ(*convert_vector_state(zen4(), haswell(), frame(zen4(), 0x2e7, 2440, 0x207), false),
            expected);
  const Bytes wide = frame(zen4(), 0x2e7, 2440, 0x87);
  const auto refusal = convert_vector_state(zen4(), haswell(), wide, false);
  ASSERT_TRUE(mentions(refusal, "AVX-512"));
  EXPECT_EQ(refusal.error().exit_status, kExitWrongHost);
  EXPECT_EQ(*convert_vector_state(zen4(), haswell(), wide, true), expected);
}

TEST(VectorState, PassesThroughACpuWithoutXsave) {
  const Bytes saved = frame(haswell(), 0x7, 832, 0x3);
  const auto legacy = convert_vector_state(haswell(), nehalem(), saved, false);
  EXPECT_EQ(legacy->size(), 512U);
  EXPECT_EQ(*convert_vector_state(nehalem(), haswell(), *legacy, false), saved);
}

TEST(VectorState, RefusesShortFramesAndWildLayouts) {
  const Bytes saved = frame(haswell(), 0x7, 832, 0x7);
  for (size_t size = 0; size < 832; size++) {
    EXPECT_FALSE(convert_vector_state(haswell(), zen4(), ByteView(saved).first(size), true).ok());
  }
  for (const VectorComponent wild :
       {VectorComponent{2, ~0U, 256}, {2, 576, ~0U}, {64, 576, 256}, {5, 576, 64}}) {
    EXPECT_FALSE(convert_vector_state({0x7, 0xffff, {wild}}, zen4(), saved, true).ok());
  }
}

TEST(LazyBinding, GetsRoomForTheNewCpusRegisters) {
  struct Linker {
    uint8_t code[16] = {0x48, 0x83, 0xe4, 0xc0, 0x48, 0x2b, 0x25, 5, 0, 0, 0};
    uint64_t size = 896;
  } linker;
  const Mapping mapping{.range = {0, sizeof linker},
                        .protection = PROT_READ | PROT_EXEC,
                        .backing = Backing::kCarried,
                        .name = "/lib/ld-2.28.so"};
  EXPECT_TRUE(is_dynamic_linker_code(mapping));
  const auto memory = [&](uint64_t address) {
    return std::span(reinterpret_cast<uint8_t*>(&linker), sizeof linker).subspan(address);
  };
  EXPECT_TRUE(widen_lazy_binding(0, linker.code, memory, sapphire_rapids()));
  EXPECT_EQ(linker.size, 2816U + 128);
  EXPECT_TRUE(widen_lazy_binding(0, linker.code, memory, haswell()));
  EXPECT_EQ(linker.size, 2816U + 128);
  linker.code[0] = 0;
  EXPECT_FALSE(widen_lazy_binding(0, linker.code, memory, haswell()));
}

// An executable copy of this kernel's vDSO. Unpatched, it would fault for want of its data pages.
class Vdso : public testing::Test {
 protected:
  void SetUp() override {
    address_ = getauxval(AT_SYSINFO_EHDR);
    if (address_ == 0) GTEST_SKIP() << "this kernel has no vDSO";
    const auto* header = pointer_to<Elf64_Ehdr>(address_);
    present_ = {pointer_to(address_),
                round_up(header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr), kPageSize)};
    void* pages = mmap(nullptr, present_.size(), PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(pages, MAP_FAILED);
    copy_ = {static_cast<uint8_t*>(pages), present_.size()};
    std::ranges::copy(present_, copy_.begin());
  }

  void TearDown() override { munmap(copy_.data(), copy_.size()); }

  Status redirect_to(ByteView present) { return redirect_vdso(copy_, 0, present, address_); }

  template <class... Args>
  std::optional<long> call(Text name, Args... args) {
    const VdsoSymbols symbols = read_vdso_symbols(copy_).value();
    const auto found = std::ranges::find(symbols.functions, name, &VdsoFunction::name);
    if (found == symbols.functions.end()) return std::nullopt;
    return reinterpret_cast<long (*)(Args...)>(&copy_[found->offset])(args...);
  }

  void expect_right_time() {
    timespec now{};
    const int64_t before = monotonic_now();
    call("clock_gettime", CLOCK_MONOTONIC, &now);
    EXPECT_LE(before, to_nanoseconds(now));
    EXPECT_LE(to_nanoseconds(now), monotonic_now());
    timeval day{};
    call("gettimeofday", &day, nullptr);
    EXPECT_NEAR(day.tv_sec, time(nullptr), 60);
    EXPECT_NEAR(call("time", nullptr).value(), time(nullptr), 60);
  }

  uint64_t address_ = 0;
  ByteView present_;
  std::span<uint8_t> copy_;
};

TEST_F(Vdso, CanBeRedirectedAgainAndAgain) {
  EXPECT_TRUE(same_vdso(copy_, present_));
  for (const ByteView present : {present_, ByteView{}, present_.first(100), present_}) {
    ASSERT_TRUE(redirect_to(present).ok());
    EXPECT_FALSE(same_vdso(copy_, present_));
    expect_right_time();
  }
}

TEST_F(Vdso, GetrandomLeavesTheOldKernelsStateAlone) {
  ASSERT_TRUE(redirect_to(present_).ok());
  uint64_t random = 0;
  const auto result = call("getrandom", &random, sizeof random, 0, pointer_to(8), size_t{144});
  if (!result) GTEST_SKIP() << "this vDSO has no getrandom";
  EXPECT_EQ(result, 8);
  EXPECT_NE(random, 0U);
  EXPECT_EQ(call("getrandom", nullptr, size_t{0}, 0, &random, ~size_t{0}), -ENOSYS);
}

// The sanitizers see any access beyond the damaged copy.
TEST_F(Vdso, SurvivesDamage) {
  size_t refused = 0;
  for (size_t at = 0; at < present_.size(); at++) {
    Bytes damaged(present_.begin(), present_.end());
    damaged[at] ^= 0xff;
    EXPECT_TRUE(redirect_to(damaged).ok());
    if (!redirect_vdso(damaged, 0, present_, address_).ok()) refused++;
  }
  EXPECT_GT(refused, 10U);
  EXPECT_FALSE(redirect_vdso(copy_.first(read_vdso_symbols(copy_)->loaded_size), 0, {}, 0).ok());
}

}  // namespace
}  // namespace cr
