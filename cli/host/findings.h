// Examines this host for `ckpt doctor`. Each Finding says what the host allows, and what that means
// for jobs.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct Finding {
  enum class Grade : uint8_t { kGood, kLimited, kBroken };

  Text topic;
  Grade grade;
  String fact;              // What was found.
  String consequence = {};  // What follows for jobs, or what to do about it. May be empty.
};

// Asks the kernel, the CPU, the current directory and the environment.
Vector<Finding> examine_host();

}  // namespace cr
