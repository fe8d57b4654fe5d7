// The barriers at which the parts of a job wait for each other, and the records that each part
// reports there and gets back. docs/nodes.md explains the order. All of this is part of the image
// format.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Where a comment names two records, a part reports the first and is released with the second.
enum class Barrier : uint8_t {
  // A checkpoint.
  kBegun = 1,              // SaveRequest, SavePlan.
  kStopped = 2,            // No process of the job runs, and its writes have left the node.
  kConnectionsListed = 3,  // ConnectionList, ConnectionMatches.
  kFlushed = 4,            // This and the next two are left out unless a connection is drained.
  kDrained = 5,
  kRefilled = 6,  // A restart ends here too.
  kCaptured = 7,
  kWritten = 8,    // SavedPart, Manifest. Only the head gets the manifest.
  kCommitted = 9,  // Only the head arrives, once its image counts, and that releases all.
  // WrittenBytesList, both ways. It follows kConnectionsListed if a client is not yet accepted.
  kAccepted = 10,

  // A restart.
  kOpened = 20,    // FileReport, FilePlan.
  kVerified = 21,  // No file has been touched yet, and all parts are sound.
  kUndone = 22,    // The head has undone the merged journal.
  kRolledBack = 23,
  kEpochsStarted = 24,
  kPortsBound = 25,  // BoundPorts, AllBoundPorts.
};

struct Arrival {
  Barrier barrier{};
  Bytes record;

  template <class V>
  void fields(V& v) {
    v(1, "barrier", barrier);
    v(2, "record", record);
  }
};

struct SaveRequest {
  bool evicts = false;
  bool is_invitation = false;  // The part has no request of its own.

  template <class V>
  void fields(V& v) {
    v(1, "evicts", evicts);
    v(2, "is_invitation", is_invitation);
  }
};

struct SavePlan {
  bool evicts = false;
  // The file of the last checkpoint, to which an incremental save appends. Empty in the head.
  String previous_file;
  String new_file;  // The name for a full save.

  template <class V>
  void fields(V& v) {
    v(1, "evicts", evicts);
    v(2, "previous_file", previous_file);
    v(3, "new_file", new_file);
  }
};

// One end of a TCP connection to another host. The addresses are real ones, as sockaddrs.
struct OpenConnection {
  Bytes local;
  Bytes remote;
  uint64_t unacknowledged = 0;
  uint64_t unread = 0;
  uint64_t send_room = 0;  // The bytes that the buffers of this end are sure to take again.
  uint64_t receive_room = 0;
  bool is_shut = false;  // In either direction, by the job at this end.
  bool has_received_fin = false;
  bool wants_drain = false;

  template <class V>
  void fields(V& v) {
    v(1, "local", local);
    v(2, "remote", remote);
    v(3, "unacknowledged", unacknowledged);
    v(4, "unread", unread);
    v(5, "send_room", send_room);
    v(6, "receive_room", receive_room);
    v(7, "is_shut", is_shut);
    v(8, "has_received_fin", has_received_fin);
    v(9, "wants_drain", wants_drain);
  }
};

struct ConnectionList {
  Vector<OpenConnection> connections;
  // The ends on this node that no process has open, since they are closed or not yet accepted.
  Vector<OpenConnection> unheld;
  // Those of them that wait at a listener of the job, if the saver may accept its whole queue.
  Vector<OpenConnection> queued;
  Vector<uint16_t> listening_ports;

  template <class V>
  void fields(V& v) {
    v(1, "connections", connections);
    v(2, "unheld", unheld);
    v(3, "queued", queued);
    v(4, "listening_ports", listening_ports);
  }
};

struct ConnectionMatch {
  uint64_t id = 0;  // The same at both ends. 0 if no part holds the other end.
  uint32_t peer_part = 0;
  // Some bytes are still with a sender, where only reading them at the other end can get them.
  bool needs_drain = false;
  uint64_t outgoing = 0;  // At least the bytes that are in flight from this end.
  uint64_t peer_send_room = 0;
  bool is_unaccepted = false;

  template <class V>
  void fields(V& v) {
    v(1, "id", id);
    v(2, "peer_part", peer_part);
    v(3, "needs_drain", needs_drain);
    v(4, "outgoing", outgoing);
    v(5, "peer_send_room", peer_send_room);
    v(6, "is_unaccepted", is_unaccepted);
  }
};

struct ConnectionMatches {
  Vector<ConnectionMatch> matches;  // In the order of the ConnectionList.
  bool any_needs_drain = false;     // On any node.
  Vector<ConnectionMatch> queued;   // For those of the ConnectionList.
  bool any_is_unaccepted = false;

  template <class V>
  void fields(V& v) {
    v(1, "matches", matches);
    v(2, "any_needs_drain", any_needs_drain);
    v(3, "queued", queued);
    v(4, "any_is_unaccepted", any_is_unaccepted);
  }
};

// What a client has written before it was accepted, on its way back to the client's part.
struct WrittenBytes {
  uint64_t id = 0;  // As in ConnectionMatch.
  uint32_t part = 0;
  Bytes bytes;

  template <class V>
  void fields(V& v) {
    v(1, "id", id);
    v(2, "part", part);
    v(3, "bytes", bytes);
  }
};

struct WrittenBytesList {
  Vector<WrittenBytes> clients;

  template <class V>
  void fields(V& v) {
    v(1, "clients", clients);
  }
};

// What one part knows of the files that all nodes share. The lists of paths are sorted.
struct FileReport {
  Vector<String> epochs;  // The directories of the epochs to undo.
  Vector<String> undone_paths;
  Vector<String> own_paths;  // The files in the image that are the job's own or temporary.
  Vector<String> other_paths;
  Vector<String> changed_directories;  // Those in which the restart will change a name.
  bool lacks_journal = false;

  template <class V>
  void fields(V& v) {
    v(1, "epochs", epochs);
    v(2, "undone_paths", undone_paths);
    v(3, "own_paths", own_paths);
    v(4, "other_paths", other_paths);
    v(5, "changed_directories", changed_directories);
    v(6, "lacks_journal", lacks_journal);
  }
};

struct FilePlan {
  Vector<String> epochs;  // Those of all parts. Only the head gets them.
  // The files in the image that a journal changes, or that another part rolls back.
  Vector<String> undone_paths;
  Vector<String> paths_to_roll_back;   // Each own file goes to one of the parts that have it.
  Vector<String> changed_directories;  // Those of all parts.
  // This part has lost its journal, and the records of the others are wrong without it.
  bool is_journal_missed = false;

  template <class V>
  void fields(V& v) {
    v(1, "epochs", epochs);
    v(2, "undone_paths", undone_paths);
    v(3, "paths_to_roll_back", paths_to_roll_back);
    v(4, "changed_directories", changed_directories);
    v(5, "is_journal_missed", is_journal_missed);
  }
};

// A port of the job that is taken on the new node. The two numbers swap their meanings.
struct MovedPort {
  uint16_t job_port = 0;
  uint16_t real_port = 0;

  template <class V>
  void fields(V& v) {
    v(1, "job_port", job_port);
    v(2, "real_port", real_port);
  }
};

struct BoundPorts {
  Vector<MovedPort> moved;
  Vector<uint16_t> ports;  // Those from which the part makes its connections again.

  template <class V>
  void fields(V& v) {
    v(1, "moved", moved);
    v(2, "ports", ports);
  }
};

struct AllBoundPorts {
  Vector<BoundPorts> parts;

  template <class V>
  void fields(V& v) {
    v(1, "parts", parts);
  }
};

}  // namespace cr
