#include "ckpt/state/kind/unsupported.h"

namespace cr {
namespace {

struct KnownDevice {
  Text prefix;
  Text what;
};

constexpr KnownDevice kKnown[] = {
    {"/dev/nvidia", "a GPU"},
    {"/dev/dri/", "a GPU"},
    {"/dev/kfd", "a GPU"},
    {"/dev/dxg", "a GPU"},
    {"/dev/accel/", "an accelerator"},
    {"/dev/infiniband/", "an RDMA device"},
    {"/dev/hfi1", "an RDMA device"},
    {"/dev/cxi", "an RDMA device"},
    {"anon_inode:[infiniband", "an RDMA device"},
    {"anon_inode:[io_uring]", "an io_uring"},
    {"/[aio]", "a ring for asynchronous I/O"},
    {"/dev/", "a device"},
    {"socket:", "a kind of socket"},
};

Error refuse(Text user, Text verb, Text name) {
  Text what = "a kernel object";
  for (const KnownDevice& known : kKnown) {
    if (!name.starts_with(known.prefix)) continue;
    what = known.what;
    break;
  }
  return failure(user, verb, what, ", ", quote(name),
                 ", whose state cannot be saved; checkpoint while the job does not hold it");
}

}  // namespace

Error refuse_descriptor(const CaptureContext& capture, const LiveFile& file) {
  return refuse(describe_holder(capture, file.holders[0]), " is ", file.link);
}

Error refuse_mapping(const Process& process, const Mapping& mapping) {
  return refuse(cat(quote(process.name), " (process ", process.pid, ")"), " maps ", mapping.name);
}

}  // namespace cr
