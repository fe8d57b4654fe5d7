// The messages between the coordinator and the agents, which are all of one version of ckpt, and
// those between the two ends of a remote task, which may be of different versions.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/snapshot/manifest.h"

namespace cr {

// Each run has new secrets.
Result<Bytes> make_secret();
// Takes a time that does not depend on where the two differ. An empty secret matches nothing.
bool is_same_secret(ByteView shown, ByteView expected);

// Tells the agents how to reach the coordinator. It is a file that only the user can read.
struct RunFile {
  Node head;
  uint16_t port = 0;
  Bytes agents_secret;
  Bytes coordinators_secret;
  bool resumes = false;

  template <class V>
  void fields(V& v) {
    v(1, "head", head);
    v(2, "port", port);
    v(3, "agents_secret", agents_secret);
    v(4, "coordinators_secret", coordinators_secret);
    v(5, "resumes", resumes);
  }
};

struct Hello {
  Bytes secret;
  uint32_t part = 0;
  Node node;
  String device;  // An RDMA device or the like, if the node has one.

  template <class V>
  void fields(V& v) {
    v(1, "secret", secret);
    v(2, "part", part);
    v(3, "node", node);
    v(4, "device", device);
  }
};

// All that an agent needs in order to start or resume its part.
struct PartStart {
  Part part;
  String directory;
  Vector<Option> options;
  Origin origin;  // That of the head.
  Vector<Node> first_nodes;
  Vector<Node> nodes;  // Those of this run, in the same order.
  Bytes task_secret;
  String device;  // As in Hello, for any of the nodes.
  String file;    // With `header`, the part to resume. Empty at a first start.
  Bytes header;
  bool is_kept = false;  // The head resumes from an older image of --keep.

  template <class V>
  void fields(V& v) {
    v(1, "part", part);
    v(2, "directory", directory);
    v(3, "options", options);
    v(4, "origin", origin);
    v(5, "first_nodes", first_nodes);
    v(6, "nodes", nodes);
    v(7, "task_secret", task_secret);
    v(8, "device", device);
    v(9, "file", file);
    v(10, "header", header);
    v(11, "is_kept", is_kept);
  }
};

struct NodeMessage {
  // The comments name what `record` holds.
  enum class Kind : uint8_t {
    // From an agent.
    kHello = 1,   // A Hello.
    kArrive = 2,  // What the part reports at `barrier`.
    kLog = 3,     // A line that the part has printed.
    kFinish = 4,  // The head's job has ended.
    kEnded = 5,   // Nothing if the part was evicted or told to end, and otherwise a PartFailure.

    // From the coordinator.
    kWelcome = 10,  // The coordinator's secret.
    kStart = 11,    // A PartStart.
    kInvite = 12,   // Another part has begun a checkpoint.
    kRelease = 13,  // What the part gets at `barrier`.
    kEnd = 14,      // The part must end. A PartFailure if the job has failed.

    // In both directions.
    kAbort = 20,  // A PartFailure. The checkpoint is given up, and so is any invitation to it.
    kTicket = 21,
    kPing = 22,
  };

  Kind kind{};
  // The agent numbers its part's attempts at a checkpoint, and answers name the attempt.
  uint64_t attempt = 0;
  Barrier barrier{};
  uint64_t ticket = 0;
  Bytes record;

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "attempt", attempt);
    v(3, "barrier", barrier);
    v(4, "ticket", ticket);
    v(5, "record", record);
  }
};

// The agent's answer to kAskTaskServer.
struct TaskServer {
  Bytes address;  // A job address. Empty if the node is unknown, or is the head.
  bool is_this_node = false;
  Bytes secret;

  template <class V>
  void fields(V& v) {
    v(1, "address", address);
    v(2, "is_this_node", is_this_node);
    v(3, "secret", secret);
  }
};

// Passes between ckpt-rsh and a task server. Both are saved with the job, so this is part of the
// image format.
struct TaskMessage {
  enum class Kind : uint8_t {
    kSecret = 1,    // `bytes` is the secret.
    kAccepted = 2,  // The server's answer. It hangs up on a wrong secret.
    kRun = 3,       // `bytes` is a line for the shell, and `number` the umask.
    kOutput = 4,
    kErrors = 5,
    kExit = 6,  // `number` is the exit status.
  };

  Kind kind{};
  Bytes bytes;
  Vector<String> environment;
  String directory;
  int number = 0;

  template <class V>
  void fields(V& v) {
    v(1, "kind", kind);
    v(2, "bytes", bytes);
    v(3, "environment", environment);
    v(4, "directory", directory);
    v(5, "number", number);
  }
};

}  // namespace cr
