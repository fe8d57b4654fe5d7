// Records the memory and the kernel state of a job from outside, through /proc and pidfd_getfd().
// A record from before a checkpoint must equal one from after the restart.
#pragma once

#include <map>

#include "host.h"

namespace checks {

// For example "job-p1: descriptor 7: pos" -> "300". A process or thread goes by its name, so each
// must have a name of its own.
using Record = std::map<std::string, std::string>;

struct AddressRange {
  uint64_t start;
  uint64_t end;
};

// The memory to compare: the program, its heap, the C library's data, and `extra`. Stacks and the
// mappings of ckpt's runtime are left out, since a checkpoint changes them. A restart may make a
// file's pages anonymous, so this is for a process that has not been through one.
std::vector<AddressRange> program_memory(int pid, AddressRange extra);

// None of the processes may run meanwhile.
Record audit(const std::vector<int>& processes, const std::vector<AddressRange>& memory);

// The first few, one to a line. Empty if the records are equal.
std::string differences(const Record& before, const Record& after);

// The parts of audit().
void audit_memory(int pid, const std::vector<AddressRange>& memory, const std::string& name,
                  Record& record);
void audit_descriptors(const std::map<std::string, int>& processes, Record& record);

}  // namespace checks
