// Captures and restores all descriptors of a job, and the files behind its mappings. These
// functions drive the kinds of state in kinds.cc, which do the work for each type of file.
#pragma once

#include "ckpt/record/field_sink.h"
#include "ckpt/state/ipc/system_v.h"
#include "ckpt/state/kind/restore_context.h"
#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

// Fills in the snapshot's descriptors, open files and kinds, and sets `open_file` in every mapping
// with Backing::kFile. Fails with a message that names anything that could not be restored. Some
// kinds empty and refill the job's queues, or connect its waiting clients again; see stopped_job.h.
Status capture_descriptors(CaptureContext& capture);

// A restart calls check_descriptors(), restore_open_files(), attach_system_v() and
// install_descriptors(), in that order.

// Reports every reason to refuse the restart that can be known in advance. Changes nothing outside
// `restore_context`, and runs before any new namespace is entered.
Status check_descriptors(RestoreContext& restore_context);

// Rolls the job's own files back to the checkpoint and opens every open file description again.
// Returns a descriptor for each, indexed by OpenFileId minus one. Runs once, after the whole image
// has been verified and all processes exist, but before their other threads do. Descriptors 0, 1
// and 2 must be the standard streams of the command that restarts the job.
Result<Vector<StoredFd>> restore_open_files(const RestoreContext& restore_context,
                                            DescriptorStore& store);

// Returns the descriptor that an open file has in the calling process.
using OpenFileNumbers = FunctionRef<int(OpenFileId)>;

// Moves the process's descriptors to their saved numbers and closes all others, including the
// image. Then runs each kind's finish(), which takes locks, fills epoll sets and so on. Runs in
// each process once it has its own copy of the descriptor table.
//
// The only extra descriptor that stays open is ckpt's log. Afterwards log_descriptor() is a number
// that the job does not use, or -1.
Status install_descriptors(const RestoreContext& restore_context, const Process& process,
                           OpenFileNumbers open_files);

// The open files that the process has descriptors or mappings of, sorted.
Vector<OpenFileId> open_files_of(const Process& process);

// The descriptors that a restart needs for its own work in each process, in addition to one for
// each of open_files_of().
inline constexpr size_t kDescriptorsOfRestart = 24;

// These two serve `ckpt inspect`.
Text kind_name(uint32_t kind);
Status describe_kind(const KindState& state, FieldSink& sink);

}  // namespace cr
