// The pure logic behind a process's state: who forks whom, CPU numbers, and what counts as empty.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "ckpt/job/inheritance.h"
#include "ckpt/state/memory/address_space.h"
#include "ckpt/sys/pages.h"
#include "restart/tree/creation_order.h"

namespace cr {
namespace {

// A tree as the kernel would leave it after random forks, setsid() calls and exits.
Vector<Process> random_tree(std::mt19937& chance) {
  Vector<Process> tree(1);
  tree[0].pid = 2;
  const auto find = [&](int pid) { return std::ranges::find(tree, pid, &Process::pid); };
  for (int pid = 3; pid < 40; pid++) {
    const Process chosen = tree[chance() % tree.size()];
    const unsigned action = chance() % 5;
    if (action == 0) {
      find(chosen.pid)->session = chosen.pid;
    } else if (action == 1 && chosen.pid != 2) {
      int adopter = chosen.parent;
      while (adopter != 0 && !find(adopter)->attributes.subreaper) adopter = find(adopter)->parent;
      tree.erase(find(chosen.pid));
      for (Process& child : tree) {
        if (child.parent == chosen.pid) child.parent = adopter;
      }
    } else {
      tree.push_back({.pid = pid, .parent = chosen.pid, .session = chosen.session});
      tree.back().attributes.subreaper = chance() % 4 == 0;
    }
  }
  return tree;
}

int birth_session(const Vector<PlannedFork>& plan, size_t index) {
  const size_t parent = plan[index].forked_by;
  if (parent == kKeeper) return 0;
  const bool is_in_parents = plan[parent].leads_session && !plan[index].precedes_session;
  return is_in_parents ? plan[parent].id : birth_session(plan, parent);
}

TEST(ForkPlan, GivesEveryProcessItsParentAndSession) {
  for (unsigned seed = 0; seed < 1000; seed++) {
    std::mt19937 chance(seed);
    const Vector<Process> tree = random_tree(chance);
    const Vector<PlannedFork> plan = plan_forks(tree, [](int) { return true; });
    for (size_t i = 0; i < tree.size(); i++) {
      ASSERT_EQ(plan[i].leads_session ? plan[i].id : birth_session(plan, i), tree[i].session)
          << seed;
      size_t parent = plan[i].forked_by;
      if (parent != kKeeper && plan[parent].role == PlannedFork::Role::kOrphanHelper) {
        size_t ancestor = parent;
        parent = plan[parent].adopter;
        while (ancestor != parent && ancestor != kKeeper) ancestor = plan[ancestor].forked_by;
        ASSERT_EQ(ancestor, parent) << seed;
      }
      ASSERT_EQ(parent == kKeeper ? 0 : plan[parent].id, tree[i].parent) << seed;
    }
  }
}

TEST(CreationOrder, FollowsParentsAndSessionsWhereverTheCounterIs) {
  for (unsigned seed = 0; seed < 1000; seed++) {
    std::mt19937 chance(seed);
    const Vector<Process> tree = random_tree(chance);
    Vector<PlannedFork> plan = plan_forks(tree, [](int) { return true; });
    // A long job's ids need not rise from parent to child.
    Vector<int> ids(100);
    std::iota(ids.begin(), ids.end(), PidCounter::kFirstAfterWrap);
    std::shuffle(ids.begin(), ids.end(), chance);
    for (size_t i = 0; i < plan.size(); i++) plan[i].id = ids[i];
    Vector<Creation> creations = list_creations(tree, plan);
    sort_by_pid_counter(creations, plan, {.last = ids.back(), .limit = 400});
    ASSERT_EQ(creations.size(), plan.size());
    Vector<bool> exists(plan.size());
    Vector<bool> has_session(plan.size());
    for (const auto& [kind, id, creator, child] : creations) {
      exists[child] = true;
      if (creator == kKeeper) continue;
      ASSERT_TRUE(exists[creator]) << seed;
      ASSERT_FALSE(has_session[creator] && plan[child].precedes_session) << seed;
      has_session[creator] = !plan[child].precedes_session;
    }
  }
}

TEST(CreationOrder, TakesOneCycleForIdsThatWereGivenOutInOne) {
  Vector<Process> tree = {{.pid = 990}, {.pid = 995, .parent = 990}, {.pid = 310, .parent = 990}};
  tree[0].threads = {{.tid = 990}, {.tid = 992}};
  tree[1].threads = {{.tid = 995}, {.tid = 305}, {.tid = 320}};
  const Vector<PlannedFork> plan = plan_forks(tree, [](int) { return true; });
  Vector<Creation> creations = list_creations(tree, plan);
  EXPECT_EQ(sort_by_pid_counter(creations, plan, {.last = 500, .limit = 1000}), 499 + 21);
}

TEST(CpuMoves, KeepThreadsApartAndFollowEveryRestart) {
  Inheritance run{.cpus = {0, 1, 2}};
  run = {.cpus = {2, 3, 4}, .moved_cpus = plan_cpu_moves(run, Vector<uint32_t>{2, 3, 4})};
  EXPECT_EQ(run.moved_cpus, (Vector<MovedCpu>{{0, 3}, {1, 4}}));
  EXPECT_EQ(plan_cpu_moves(run, Vector<uint32_t>{0, 8}),
            (Vector<MovedCpu>{{1, 0}, {2, 8}, {3, 0}, {4, 0}}));
}

TEST(CpuMoves, GiveACpuThatIsBackItsOwnThreads) {
  const Inheritance second{.cpus = {2, 3}, .moved_cpus = {{0, 2}, {1, 3}}};
  // The job's CPU 0 must not become 1, which the job still asks for by that number.
  EXPECT_EQ(plan_cpu_moves(second, Vector<uint32_t>{1, 4}),
            (Vector<MovedCpu>{{0, 4}, {2, 4}, {3, 1}}));
}

Vector<Mapping> describe(Text smaps, const AddressSpaceNotes& notes = {}) {
  return describe_mappings(smaps, notes, -1).value_or({});
}

TEST(AddressSpace, NoPartOfAMappingWithPagesCountsAsUnpopulated) {
  const Mapping library_copy{.range = {0x10000000, 0x10800000}, .backing = Backing::kCarried};
  const Vector<Mapping> parts =
      describe("10000000-90000000 rw-p 00000000 00:00 0\nRss: 8 kB\nVmFlags: rd wr\n",
               {.copied_mappings = {library_copy}});
  ASSERT_EQ(parts.size(), 2);
  EXPECT_FALSE(parts[1].unpopulated);
  EXPECT_FALSE(describe("10000000-90000000 rw-p 00000000 00:00 0\n").at(0).unpopulated);
  EXPECT_TRUE(
      describe("10000000-90000000 rw-p 00000000 00:00 0\nVmFlags: rd wr\n").at(0).unpopulated);
}

TEST(AddressSpace, CountsHugetlbPages) {
  const Mapping mapping = describe(
                              "40000000-c0000000 rw-p 00000000 00:0f 7 /anon_hugepage (deleted)\n"
                              "Rss: 0 kB\nPrivate_Hugetlb: 2048 kB\nVmFlags: rd wr ht\n")
                              .at(0);
  EXPECT_EQ(mapping.resident, 2 * kMiB);
  EXPECT_TRUE(mapping.has(kHugeTlb) && !mapping.unpopulated);
}

TEST(WorkingMemory, ReturnsToItsLastAddressUnlessThatIsTaken) {
  const Result<Pages> around = Pages::map(3 * kGiB, MAP_PRIVATE | MAP_NORESERVE);
  ASSERT_TRUE(around.ok());
  const uint64_t middle = around->range().start + kGiB + kPageSize;
  munmap(around->data(), 2 * kGiB);
  uint64_t last_address = middle;
  EXPECT_EQ(map_at_last_address(last_address, kPageSize), middle);
  const long elsewhere = map_at_last_address(last_address, kPageSize);
  EXPECT_GT(elsewhere, 0);
  EXPECT_NE(elsewhere, middle);
  EXPECT_EQ(last_address, elsewhere);
}

}  // namespace
}  // namespace cr
