// All descriptors of a job, and the files behind its shared mappings. The work is done by the kinds
// in kinds.cc.
#pragma once

#include "ckpt/image/describe.h"
#include "ckpt/state/capture.h"
#include "ckpt/state/restoration.h"

namespace cr {

// Fills in the snapshot's descriptors, open files and kinds, and `open_file` in every mapping with
// Backing::kFile. Refuses by name what cannot be brought back. Leaves the job as it found it.
Status capture_descriptors(Capture& capture);

// A restart takes the next four steps in order.

// Every refusal that can be foreseen. Changes nothing, and runs outside any new namespace.
Status check_descriptors(const Restoration& restoration);

// Runs once, after every byte of the image has been checked and all processes exist, though not yet
// their threads. Takes the job's own files back in time and opens everything. Returns the
// descriptions, indexed by OpenFileId minus one. It finds the restarter's streams at 0, 1 and 2.
Result<Vector<Fd>> restore_open_files(const Restoration& restoration);

// Runs in each process for each of its mappings with Backing::kSystemV, and maps it at `address`,
// over what is there. The loader moves it into place.
Status attach_system_v(const Restoration& restoration, const Mapping& mapping, uint64_t address);

// Runs in each process, with its own copy of the descriptor table. `open_files` has the numbers
// that restore_open_files() gave. Puts the process's descriptors at their numbers and closes all
// others, the image's too; then does what needs those numbers, such as taking locks and filling
// epoll sets. Only the log stays open: log_descriptor() is then a number that the job does not use,
// or -1.
Status install_descriptors(const Restoration& restoration, const Process& process,
                           std::span<const int> open_files);

// Whether the job holds ids of System V objects, which only a private IPC namespace can give back.
bool needs_private_ipc(const Snapshot& snapshot);

// For `ckpt inspect`.
Text kind_name(uint32_t kind);
Status describe_kind(const KindState& state, FieldSink& sink);

}  // namespace cr
