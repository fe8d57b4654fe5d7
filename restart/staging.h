// One process's memory, made ready beside the host's so that the loader has only to move it.
#pragma once

#include "ckpt/state/restoration.h"
#include "restart/loader/plan.h"
#include "restart/window.h"

namespace cr {

struct StagedMapping {
  const Mapping* saved = nullptr;
  uint64_t address = 0;       // 0 if nothing is staged for it.
  bool is_anonymous = false;  // And so writable until the end.
  bool is_protected = false;  // It was mapped with the job's protection.
};

struct Staging {
  Window window;
  Vector<StagedMapping> mappings;  // In the process's order.
  Vector<LoaderMove> rescues;
  Vector<LoaderMove> moves;
  Range kernel_vdso;  // Where it will be.
  Range vector_states;

  // The staged bytes from a job's address to the end of its mapping; empty unless they are
  // writable.
  std::span<uint8_t> memory_at(uint64_t address) const;
};

// Unpacks and checks all contents of the process's mappings. Touches none of the job's files.
Result<Staging> stage_memory(const Restoration& restoration, const Process& process);

// Maps what needs the job's open files, and gives everything its protection and advice.
Status finish_staging(Staging& staging, const Restoration& restoration, const Process& process,
                      std::span<const int> open_files);

// The staged mappings that are anonymous although the job's were not.
Vector<Mapping> list_stand_ins(const Staging& staging);

}  // namespace cr
