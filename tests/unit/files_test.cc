// Tests of path patterns and of renumbering descriptors.
#include <fnmatch.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <algorithm>

#include <numeric>
#include <random>

#include "ckpt/state/paths/glob.h"
#include "ckpt/state/renumber.h"

namespace cr {
namespace {

TEST(Glob, AgreesWithFnmatchOnRandomNames) {
  const std::vector<std::string> pieces = {"a", "b", ".", "*", "?", "[ab]", "[!a]", "[a-c]", "\\*"};
  std::mt19937 chance(1);
  for (int round = 0; round < 50000; round++) {
    std::string pattern;
    std::string name;
    for (auto n = chance() % 6; n > 0; n--) pattern += pieces[chance() % pieces.size()];
    for (auto n = chance() % 6; n > 0; n--) name += "abc*"[chance() % 4];
    if (chance() % 4 == 0) name.insert(0, ".");
    ASSERT_EQ(matches_name(pattern, name), fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0)
        << pattern << " against " << name;
  }
}

TEST(Glob, TakesCharactersWholeAndLoneBracketsLiterally) {
  EXPECT_TRUE(matches_name("r?sum[à-ü]", "résumé"));
  EXPECT_FALSE(matches_name("r??sumé", "résumé"));
  EXPECT_TRUE(matches_name("a[b", "a[b"));
  EXPECT_TRUE(matches_name("[]x]", "]"));
}

TEST(Glob, CoversPaths) {
  const auto covers = [](Text pattern, Text path) { return Glob(pattern, "/no/job").covers(path); };
  EXPECT_TRUE(covers("*.log", "/no/job/a.log"));
  EXPECT_FALSE(covers("*.log", "/no/job/sub/a.log"));
  EXPECT_TRUE(covers("**/*.log", "/no/job/a.log"));
  EXPECT_TRUE(covers("**/*.log", "/no/job/x/y/a.log"));
  EXPECT_TRUE(covers("./out/", "/no/job/out/.x/y"));
  EXPECT_FALSE(covers("out", "/no/job/output"));
  EXPECT_TRUE(covers("/no/*/data", "/no/other/data"));
  EXPECT_FALSE(covers("/no/*/data", "/no/other"));
}

// Makes random moves in a descriptor table that has only one free number, and returns whether each
// file ended up in the right place. The files are told apart by their sizes.
bool renumbers(unsigned seed) {
  constexpr int kCount = 40;
  close_all_except({});
  const rlimit limit = {kCount + 1, kCount + 1};
  setrlimit(RLIMIT_NOFILE, &limit);
  for (int fd = 0; fd < kCount; fd++) {
    if (ftruncate(memfd_create("file", 0), fd) != 0) return false;
  }
  std::mt19937 chance(seed);
  std::vector<int> sources(kCount);
  std::iota(sources.begin(), sources.end(), 0);
  std::shuffle(sources.begin(), sources.end(), chance);
  Vector<Renumbering> moves;
  for (int to = 0; to < kCount; to++) {
    if (seed % 2 == 0 && chance() % 3 == 0) sources[to] = static_cast<int>(chance() % 50) - 10;
    if (sources[to] >= 0) moves.push_back({sources[to], to, to % 2 == 1});
  }
  bool right = renumber_descriptors(moves).ok() && fcntl(kCount, F_GETFD) == -1;
  for (int to = 0; to < kCount; to++) {
    right = right && lseek(to, 0, SEEK_END) == std::max(sources[to], -1) &&
            fcntl(to, F_GETFD) == (sources[to] < 0 ? -1 : to % 2);
  }
  return right;
}

TEST(Renumber, MakesChainsCyclesAndCopiesInAFullTable) {
  const auto try_all = [] {
    for (unsigned seed = 0; seed < 300; seed++) {
      if (!renumbers(seed)) _exit(1);
    }
    _exit(0);
  };
  EXPECT_EXIT(try_all(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cr
