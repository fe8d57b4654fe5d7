#include "ckpt/state/renumber.h"

#include <algorithm>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

// Orders the moves so that no descriptor is overwritten before it has been copied to its targets.
class Renumberer {
 public:
  explicit Renumberer(Vector<Renumbering> moves) {
    std::ranges::sort(moves, {}, &Renumbering::to);
    for (const Renumbering& move : moves) steps_.push_back({move});
    for (const Renumbering& move : moves) {
      if (Step* overwriting = step_onto(move.from)) {
        overwriting->awaited++;
      } else {
        sources_.push_back(move.from);
      }
    }
    std::ranges::sort(sources_);
    copied_.resize(sources_.size());
  }

  Status run() {
    for (Step& step : steps_) {
      if (step.move.from != step.move.to) continue;
      sys(SYS_fcntl, step.move.to, F_SETFD, step.move.close_on_exec ? FD_CLOEXEC : 0);
      step.done = true;
    }
    for (Step& step : steps_) CR_TRY(follow_chain(&step));
    for (Step& step : steps_) {
      if (!step.done) CR_TRY(break_cycle(step));
    }
    return {};
  }

 private:
  struct Step {
    Renumbering move;
    // The number of copies still to be made from `move.to`, before this step may overwrite it.
    size_t awaited = 0;
    bool done = false;
  };

  Step* step_onto(int number) {
    const auto found =
        std::ranges::lower_bound(steps_, number, {}, [](const Step& step) { return step.move.to; });
    return found != steps_.end() && found->move.to == number ? &*found : nullptr;
  }

  static Status copy(int from, Step& step) {
    step.done = true;
    return check(sys(SYS_dup3, from, step.move.to, step.move.close_on_exec ? O_CLOEXEC : 0),
                 "cannot restore descriptor ", step.move.to);
  }

  // Notes that one copy from `number` is done. Returns the step that overwrites `number`. If there
  // is no such step, returns null and closes `number` after its last copy.
  Step* release(int number) {
    if (Step* overwriting = step_onto(number)) {
      overwriting->awaited--;
      return overwriting;
    }
    const auto [first, last] = std::equal_range(sources_.begin(), sources_.end(), number);
    if (++copied_[first - sources_.begin()] == last - first) sys(SYS_close, number);
    return nullptr;
  }

  Status follow_chain(Step* step) {
    for (; step != nullptr && !step->done && step->awaited == 0; step = release(step->move.from)) {
      CR_TRY(copy(step->move.from, *step));
    }
    return {};
  }

  // All target numbers are in use by now, so the spare descriptor cannot get one of them.
  Status break_cycle(Step& step) {
    CR_ASSIGN(const Fd spare,
              checked_fd(sys(SYS_dup, step.move.from), "cannot restore descriptors"));
    step.done = true;
    CR_TRY(follow_chain(release(step.move.from)));
    return copy(spare.get(), step);
  }

  Vector<Step> steps_;  // Sorted by target.
  // The sources that are not also targets, sorted, with one entry for each use.
  Vector<int> sources_;
  // The number of finished copies of each source, at the index of its first entry in `sources_`.
  Vector<long> copied_;
};

}  // namespace

Status renumber_descriptors(Vector<Renumbering> moves) {
  Vector<int> sources;
  for (const Renumbering& move : moves) sources.push_back(move.from);
  close_all_except(sources);
  return Renumberer(std::move(moves)).run();
}

}  // namespace cr
