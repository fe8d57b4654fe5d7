// Loads blocks over memory that already holds some of their pages; see Destination::origins.
#pragma once

#include "ckpt/image/read/destination.h"
#include "ckpt/image/read/unpacker.h"

namespace cr::storage {

// The block's pages that the destination wants and is not known to have.
PageMask missing_pages(const ContentEntry& content, const Block& block, const Destination& into);

// Whether every page of the blocks is wanted, and none has been loaded before.
bool are_all_fresh(const ContentEntry& content, std::span<const Block> blocks,
                   const Destination& into);

// Copies each of the block's missing pages to the destination, unless the destination's page
// already has the same bytes.
WorkerError load_missing_pages(Unpacker& unpacker, const ContentEntry& content, const Block& block,
                               const Destination& into);

// Notes that the block's missing pages have been loaded.
void update_origins(const ContentEntry& content, const Block& block, const Destination& into);

}  // namespace cr::storage
