#include "cli/report/json.h"

#include <nlohmann/json.hpp>

#include "ckpt/sys/clock.h"

namespace cr {

using Value = nlohmann::ordered_json;

struct Json::Tree {
  Value root = Value::object();
  // The lists and objects that are not finished yet. Only the innermost one grows, so these
  // pointers stay valid.
  std::vector<Value*> open = {&root};

  Value& slot(Text name) {
    Value& parent = *open.back();
    return parent.is_array() ? parent.emplace_back() : parent[std::string(name)];
  }
};

Json::Json() : tree_(std::make_unique<Tree>()) { put("json_version", kJsonVersion); }
Json::~Json() = default;

void Json::flag(Text name, bool value) { tree_->slot(name) = value; }
void Json::signed_number(Text name, int64_t value) { tree_->slot(name) = value; }
void Json::unsigned_number(Text name, uint64_t value) { tree_->slot(name) = value; }
void Json::text(Text name, Text value) { tree_->slot(name) = std::string(printable(value)); }

void Json::bytes(Text name, ByteView value) {
  String digits;
  for (const unsigned byte : value) digits += cat(Hex{byte / 16}, Hex{byte % 16});
  text(name, digits);
}

void Json::null(Text name) { tree_->slot(name) = nullptr; }

void Json::seconds(Text name, int64_t nanoseconds) {
  tree_->slot(name) = static_cast<double>(nanoseconds) / kSecond;
}

void Json::begin_list(Text name) { tree_->open.push_back(&(tree_->slot(name) = Value::array())); }

void Json::begin_record(Text name) {
  tree_->open.push_back(&(tree_->slot(name) = Value::object()));
}

void Json::end() { tree_->open.pop_back(); }

String Json::render() const { return cat(tree_->root.dump(2), '\n'); }

}  // namespace cr
