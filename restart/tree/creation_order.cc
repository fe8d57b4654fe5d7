#include "restart/tree/creation_order.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace cr {
namespace {

using enum Creation::Kind;

// Siblings come in the order of their ids, which is normally the order in which the job forked
// them. Neighbours in that order are the most likely to have pages in common.
Vector<Creation> list_forks(std::span<const PlannedFork> plan) {
  Vector<size_t> by_parent(plan.size());
  std::iota(by_parent.begin(), by_parent.end(), 0);
  std::ranges::sort(by_parent, {}, [&](size_t i) {
    return std::tuple(plan[i].forked_by, !plan[i].precedes_session, plan[i].id);
  });
  const auto parent_of = [&](size_t i) { return plan[i].forked_by; };
  Vector<Creation> forks;
  for (Vector<size_t> pending = {kKeeper}; !pending.empty();) {
    const size_t next = pending.back();
    pending.pop_back();
    if (next != kKeeper) forks.push_back({kPlannedFork, plan[next].id, parent_of(next), next});
    const auto first = std::ranges::lower_bound(by_parent, next, {}, parent_of);
    for (auto last = std::ranges::upper_bound(by_parent, next, {}, parent_of); last != first;)
      pending.push_back(*--last);
  }
  return forks;
}

}  // namespace

Vector<Creation> list_creations(std::span<const Process> processes,
                                std::span<const PlannedFork> plan) {
  Vector<Creation> creations = list_forks(plan);
  Vector<int> pids;
  for (const Process& process : processes) pids.push_back(process.pid);
  std::ranges::sort(pids);
  Vector<int> refounded;
  for (size_t i = 0; i < processes.size(); i++) {
    const Process& process = processes[i];
    if (process.group != 0 && process.group != process.session &&
        !std::ranges::binary_search(pids, process.group) &&
        std::ranges::count(refounded, process.group) == 0) {
      refounded.push_back(process.group);
      creations.push_back({kGroupFounder, process.group, i});
    }
    for (const Thread& thread : process.threads) {
      if (thread.tid != process.pid) creations.push_back({kThread, thread.tid, i});
    }
  }
  return creations;
}

uint64_t sort_by_pid_counter(Vector<Creation>& creations, std::span<const PlannedFork> plan,
                             PidCounter counter) {
  // A place is a number of whole cycles and the id within the cycle.
  using Place = std::pair<uint32_t, int>;
  // For each entry of the plan, the places from which on it exists and has its own session.
  Vector<Place> exists(plan.size());
  Vector<Place> has_session(plan.size());
  Vector<std::pair<Place, Creation>> placed;
  for (const Creation& creation : creations) {
    const bool is_fork = creation.kind == kPlannedFork;
    const bool precedes_session = is_fork && plan[creation.child].precedes_session;
    const Place earliest = creation.creator == kKeeper    ? Place{0, counter.last}
                           : is_fork && !precedes_session ? has_session[creation.creator]
                                                          : exists[creation.creator];
    const Place place{earliest.first + (creation.id > earliest.second ? 0 : 1), creation.id};
    if (is_fork) exists[creation.child] = has_session[creation.child] = place;
    if (precedes_session)
      has_session[creation.creator] = std::max(has_session[creation.creator], place);
    placed.emplace_back(place, creation);
  }
  std::ranges::sort(placed, {}, &std::pair<Place, Creation>::first);
  uint64_t passed = 0;
  for (size_t i = 0; i < placed.size(); i++) {
    creations[i] = placed[i].second;
    passed += counter.distance_to(creations[i].id);
    counter.last = creations[i].id;
  }
  return passed;
}

}  // namespace cr
