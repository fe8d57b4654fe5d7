// Membership is what every process of a job knows about the job. It is passed across exec in the
// environment variable CKPT_JOB. Nothing here needs an allocator.
#pragma once

#include <array>
#include <optional>

#include "ckpt/base/containers.h"
#include "ckpt/sys/signals.h"

namespace cr {

inline constexpr Text kMembershipVariable = "CKPT_JOB";
// This variable holds a mask, in hex, of the signals that were blocked only to carry the process
// safely across exec. The runtime unblocks them once its handlers are in place, and removes the
// variable.
inline constexpr Text kUnblockVariable = "CKPT_UNBLOCK";

struct Membership {
  int leader = 0;  // The job's first process, which leads its checkpoints.
  int keeper = 0;  // The leader's parent, which adopts orphans; 0 if that is no keeper.
  // The nonce that names the supervisor's socket, or 0 if there is no supervisor.
  uint64_t supervisor = 0;
  SignalSet evict_on = 0;
  SignalSet save_on = 0;
  uint32_t restart_count = 0;
  bool io_uring = false;     // The job may use io_uring; see --io-uring.
  bool spans_nodes = false;  // The job is one part of several, and has an agent.

  SignalSet triggers() const { return evict_on | save_on; }
  // `ckpt attach` has taken the job over, so its keeper is no ancestor of it.
  bool is_attached() const { return keeper == 0 && supervisor != 0; }
  // Every process of the job descends from this one.
  int ancestor() const { return keeper != 0 ? keeper : leader; }
};

// "CKPT_JOB=...", with a terminating null.
using MembershipEntry = std::array<char, 128>;
MembershipEntry format_membership(const Membership& membership);
std::optional<Membership> parse_membership(Text value);

}  // namespace cr
