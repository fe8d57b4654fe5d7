#include "restart/tree/fork_plan.h"

#include <algorithm>

namespace cr {
namespace {

using Role = PlannedFork::Role;

constexpr int kAnySession = -1;

class ForkPlanner {
 public:
  ForkPlanner(std::span<const Process> processes, FunctionRef<bool(int)> is_free)
      : processes_(processes), is_free_(is_free) {
    for (size_t i = 0; i < processes.size(); i++) {
      const Process& process = processes[i];
      indexes_.emplace_back(process.pid, i);
      used_ids_.insert(used_ids_.end(), {process.pid, process.group, process.session});
      for (const Thread& thread : process.threads) used_ids_.push_back(thread.tid);
    }
    std::ranges::sort(indexes_);
    std::ranges::sort(used_ids_);
    for (const Process& process : processes) {
      parents_.push_back(index_of(process.parent));
      plan_.push_back({.id = process.pid,
                       .forked_by = parents_.back(),
                       .leads_session = process.session == process.pid});
    }
  }

  Vector<PlannedFork> plan() {
    find_birth_sessions();
    Vector<size_t> orphans;
    for (size_t i = 0; i < processes_.size(); i++) {
      const size_t parent = parents_[i];
      const int birth = birth_sessions_[i];
      if (birth == kAnySession || birth == session_of(parent)) continue;
      plan_[i].precedes_session = parent != kKeeper && birth == birth_sessions_[parent];
      if (!plan_[i].precedes_session && birth != 0) orphans.push_back(i);
    }
    const Vector<PlannedFork> without_helpers = plan_;
    for (size_t orphan : orphans) plan_adoption(orphan, orphans);
    return has_cycle() ? without_helpers : plan_;
  }

 private:
  // Returns kKeeper if the job has no such process.
  size_t index_of(int pid) const {
    const auto found = std::ranges::lower_bound(indexes_, std::pair(pid, size_t{0}));
    return found != indexes_.end() && found->first == pid ? found->second : kKeeper;
  }

  int session_of(size_t index) const { return index == kKeeper ? 0 : processes_[index].session; }

  bool is_at_or_below(size_t index, size_t ancestor) const {
    while (index != ancestor && index != kKeeper) index = parents_[index];
    return index == ancestor;
  }

  // Whether the session can have been created by process `index` or by one of its descendants.
  bool began_below(int session, size_t index) const {
    if (session == 0) return false;
    if (const size_t leader = index_of(session); leader != kKeeper)
      return is_at_or_below(leader, index);
    for (size_t member = 0; member < processes_.size(); member++) {
      if (session_of(member) == session && !is_at_or_below(member, index)) return false;
    }
    return true;
  }

  // Finds the session that each process must be forked in. A session leader may be forked in any
  // session, unless it has children that it forked before its setsid().
  void find_birth_sessions() {
    for (const Process& process : processes_) {
      birth_sessions_.push_back(process.session == process.pid ? kAnySession : process.session);
    }
    for (size_t child = processes_.size(); child-- > 0;) {
      const size_t parent = parents_[child];
      const int birth = birth_sessions_[child];
      if (parent == kKeeper || birth == kAnySession || birth_sessions_[parent] != kAnySession)
        continue;
      if (!began_below(birth, parent)) birth_sessions_[parent] = birth;
    }
  }

  // Returns the index of the planned founder or orphan helper that has the role of `wanted` and
  // satisfies `matches`. If there is none, appends `wanted` to the plan.
  size_t find_or_add(const PlannedFork& wanted, FunctionRef<bool(const PlannedFork&)> matches) {
    for (size_t i = processes_.size(); i < plan_.size(); i++) {
      if (plan_[i].role == wanted.role && matches(plan_[i])) return i;
    }
    plan_.push_back(wanted);
    return plan_.size() - 1;
  }

  // Returns the deepest process that adopts an orphan from the session. An orphan can only pass to
  // an ancestor, so the session's founder must be forked below all the adopters.
  size_t lowest_adopter(int session, std::span<const size_t> orphans) const {
    size_t lowest = kKeeper;
    for (size_t orphan : orphans) {
      if (birth_sessions_[orphan] == session && is_at_or_below(parents_[orphan], lowest))
        lowest = parents_[orphan];
    }
    return lowest;
  }

  void plan_adoption(size_t orphan, std::span<const size_t> orphans) {
    const int session = birth_sessions_[orphan];
    const size_t adopter = parents_[orphan];
    size_t leader = index_of(session);
    const size_t origin = leader != kKeeper ? leader : lowest_adopter(session, orphans);
    if (!is_at_or_below(origin, adopter)) return;
    if (leader == kKeeper) {
      leader = find_or_add({.role = Role::kSessionFounder,
                            .id = session,
                            .forked_by = origin,
                            .leads_session = true},
                           [&](const PlannedFork& founder) { return founder.id == session; });
    }
    const size_t helper = find_or_add(
        {.role = Role::kOrphanHelper, .forked_by = leader, .adopter = adopter},
        [&](const PlannedFork& h) { return h.forked_by == leader && h.adopter == adopter; });
    if (plan_[helper].id == 0) plan_[helper].id = take_spare_id(processes_[orphan].pid);
    plan_[orphan].forked_by = helper;
  }

  // Prefers an id just below the orphan's, so that pid cycling gets both in one cycle.
  int take_spare_id(int orphan) {
    const auto is_spare = [&](int id) {
      return !std::ranges::binary_search(used_ids_, id) && is_free_(id);
    };
    int id = orphan;
    while (id > 1 && !is_spare(id)) id--;
    if (id == 1) id = orphan;  // Id 1 is the keeper's.
    while (!is_spare(id)) id++;
    used_ids_.insert(std::ranges::lower_bound(used_ids_, id), id);
    return id;
  }

  bool has_cycle() const {
    for (size_t start = processes_.size(); start < plan_.size(); start++) {
      size_t steps = 0;
      for (size_t at = start; at != kKeeper; at = plan_[at].forked_by) {
        if (++steps > plan_.size()) return true;
      }
    }
    return false;
  }

  std::span<const Process> processes_;
  FunctionRef<bool(int)> is_free_;
  Vector<std::pair<int, size_t>> indexes_;  // Each pid and its index, sorted by pid.
  Vector<size_t> parents_;
  Vector<int> birth_sessions_;
  Vector<int> used_ids_;
  Vector<PlannedFork> plan_;
};

}  // namespace

Vector<PlannedFork> plan_forks(std::span<const Process> processes, FunctionRef<bool(int)> is_free) {
  return ForkPlanner(processes, is_free).plan();
}

Vector<Range> number_subtrees(std::span<const PlannedFork> plan) {
  Vector<uint64_t> sizes(plan.size());
  Vector<std::pair<size_t, size_t>> by_depth;
  for (size_t i = 0; i < plan.size(); i++) {
    size_t depth = 0;
    for (size_t at = i; at != kKeeper; at = plan[at].forked_by, depth++) sizes[at]++;
    by_depth.emplace_back(depth, i);
  }
  std::ranges::sort(by_depth);
  // A range starts with only its own number, and grows as the children get theirs.
  Vector<Range> subtrees(plan.size());
  uint64_t next_under_keeper = 0;
  for (const auto& [depth, i] : by_depth) {
    uint64_t& next =
        plan[i].forked_by == kKeeper ? next_under_keeper : subtrees[plan[i].forked_by].end;
    subtrees[i] = {next, next + 1};
    next += sizes[i];
  }
  return subtrees;
}

}  // namespace cr
