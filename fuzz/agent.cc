// Fuzzes what the coordinator, the agents and the task servers read from the network: the frames,
// the messages in them, and the work that is done on their records.
#include "cli/nodes/address_map.h"
#include "cli/nodes/barrier_answers.h"
#include "cli/nodes/frames.h"
#include "cli/nodes/messages.h"
#include "fuzz/expect.h"

namespace cr {
namespace {

// Returns the messages, encoded again, that come before the first error.
template <class Record>
Vector<Bytes> read_stream(ByteView stream, size_t piece) {
  FrameReader reader;
  Vector<Bytes> messages;
  for (;;) {
    const Result<std::optional<Record>> message = reader.next<Record>();
    if (!passed(message) || (!*message && stream.empty())) return messages;
    if (*message) {
      messages.push_back(encode(**message));
      continue;
    }
    const size_t size = std::min(piece, stream.size());
    reader.add(stream.first(size));
    stream = stream.subspan(size);
  }
}

template <class Record>
void fuzz_stream(ByteView stream) {
  expect(read_stream<Record>(stream, 3) == read_stream<Record>(stream, stream.size()),
         "the messages do not depend on how their bytes arrive");
}

// Two parts report, and each half of the input is one report.
template <class Record>
Vector<Record> reports_in(ByteView input) {
  return {decode<Record>(input.first(input.size() / 2)).value_or({}),
          decode<Record>(input.subspan(input.size() / 2)).value_or({})};
}

void fuzz(ByteView input) {
  fuzz_stream<NodeMessage>(input);
  fuzz_stream<TaskMessage>(input);
  passed(decode<RunFile>(input));
  passed(decode<PartStart>(input));
  passed(decode<PartFailure>(input));
  passed(decode<SavedPart>(input));
  const Vector<Hello> hellos = reports_in<Hello>(input);
  const Vector<Node> nodes = {hellos[0].node, hellos[1].node};
  AddressMap addresses(nodes, Vector<Node>(nodes.rbegin(), nodes.rend()), 1);
  addresses.set_moved_ports({reports_in<BoundPorts>(input)});
  addresses.to_job(addresses.to_real(Endpoint::of(Bytes(input.begin(), input.end())), true), true);
  passed(match_connections(reports_in<ConnectionList>(input), nodes));
  route_written_bytes(reports_in<WrittenBytesList>(input));
  plan_shared_files(reports_in<FileReport>(input));
}

}  // namespace
}  // namespace cr

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cr::fuzz({data, size});
  return 0;
}
