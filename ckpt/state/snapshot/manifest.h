// The manifest lists the parts of one checkpoint of a job that spans nodes. It is in the head's
// image, so the commit of that image makes all parts count at once.
#pragma once

#include "ckpt/image/read/reader.h"

namespace cr {

struct NodeAddress {
  String interface;
  Bytes address;  // A sockaddr.

  template <class V>
  void fields(V& v) {
    v(1, "interface", interface);
    v(2, "address", address);
  }
};

struct Node {
  String name;  // Slurm's name for it.
  String host_name;
  Vector<NodeAddress> addresses;  // Without loopback and link-local ones.
  uint16_t task_port = 0;         // Where its task server listens. The head has none.

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "host_name", host_name);
    v(3, "addresses", addresses);
    v(4, "task_port", task_port);
  }
};

struct SavedPart {
  Node first_node;  // The part's node in the first run, whose names and addresses it keeps.
  String saved_on;
  String file;  // Its name in the parts directory. Empty for the head.
  // The file's header at this checkpoint. A later save that was not committed may have replaced
  // the header in the file.
  Bytes header;
  Vector<int> ranks;
  uint32_t processes = 0;
  uint64_t content_bytes = 0;
  uint64_t written_bytes = 0;

  template <class V>
  void fields(V& v) {
    v(1, "first_node", first_node);
    v(2, "saved_on", saved_on);
    v(3, "file", file);
    v(4, "header", header);
    v(5, "ranks", ranks);
    v(6, "processes", processes);
    v(7, "content_bytes", content_bytes);
    v(8, "written_bytes", written_bytes);
  }
};

struct Manifest {
  Vector<SavedPart> parts;  // Empty for a job on one node.
  String directory;         // The name of the parts directory when the image was written.

  template <class V>
  void fields(V& v) {
    v(1, "parts", parts);
    v(2, "directory", directory);
  }
};

// A part's file changes its name with each full save. This is the name that its journal goes by.
inline String journal_name_of_part(Text parts_directory, size_t index) {
  return cat(parts_directory, '/', index);
}

// Where the file of a part is, given where the head's image is now.
String locate_part(const String& head_image, const Manifest& manifest, size_t index);

// Opens the generation of the file that `header` describes.
Result<ImageReader> open_part(const String& path, ByteView header);

// Checks the bytes of all parts but the head.
Status verify_stored_parts(const String& head_image, const Manifest& manifest);

}  // namespace cr
