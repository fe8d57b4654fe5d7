// Unpacks one process's memory into the staging area, beside the restorer's own memory, so that the
// loader only has to move it into place.
#pragma once

#include "ckpt/state/descriptors.h"
#include "ckpt/state/kind/restore_context.h"
#include "restart/loader/plan.h"
#include "restart/memory/inherited_memory.h"
#include "restart/memory/staging_area.h"

namespace cr {

struct StagedMapping {
  const Mapping* saved = nullptr;
  uint64_t address = 0;  // 0 if nothing is staged for it.
  // Null unless the memory there was inherited from the parent's restorer. Then it has one entry
  // for each page, which says from where in the image that page was loaded.
  PageOrigin* origins = nullptr;
  bool is_anonymous = false;  // Anonymous memory stays writable until finish_staging().
  bool is_protected = false;  // Already mapped with its final protection.
};

struct Staging {
  StagingArea area;
  Vector<StagedMapping> mappings;  // In the order of Process::mappings.
  // These two become the LoaderPlan's fields of the same names; see restart/loader/plan.h.
  Vector<LoaderMove> early_moves;
  Vector<LoaderMove> moves;
  Range kernel_vdso;  // Where this kernel's vDSO will be when the job runs.
  // The threads' vector registers, if adapt_frames() has converted them for this CPU.
  Range vector_states;

  // Returns the staged bytes from an address of the job to the end of its mapping. The result is
  // empty unless the mapping was unpacked into writable, anonymous memory.
  std::span<uint8_t> memory_at(uint64_t address) const;
};

// Unpacks and verifies the contents of all the process's mappings. Changes none of the job's files.
// `inherited` is null for a process that resumes in place.
Result<Staging> stage_memory(RestoreContext& restore_context, const Process& process,
                             InheritedMemory* inherited);

// Creates the mappings that need the job's open files, gives every mapping its protection and
// advice, and lists the moves for the loader.
Status finish_staging(Staging& staging, const RestoreContext& restore_context,
                      const Process& process, OpenFileNumbers open_files);

// Lists the mappings that are restored as anonymous copies although the job's were not anonymous.
Vector<Mapping> list_copied_mappings(const Staging& staging);

}  // namespace cr
