// Shuffles and votes.
#include "block.h"

namespace emulator {
namespace {

struct Exchange {
  Bits value;
  int source_lane;
  Bits result;
};

void apply_nothing(Thread*, Bits) {}

void apply_shuffle(Thread* warp, Bits mask) {
  for (int lane = 0; lane < warp_lanes(); lane++) {
    if (!(mask >> lane & 1)) continue;
    auto& own = operands_of<Exchange>(warp[lane]);
    // What a lane reads from one that takes no part is undefined, so it is poison.
    bool defined = mask >> own.source_lane & 1;
    own.result = defined ? operands_of<Exchange>(warp[own.source_lane]).value : ~Bits{0};
  }
}

void apply_ballot(Thread* warp, Bits mask) {
  Bits votes = 0;
  for (int lane = 0; lane < warp_lanes(); lane++)
    if (mask >> lane & 1) votes |= operands_of<Exchange>(warp[lane]).value << lane;
  for (int lane = 0; lane < warp_lanes(); lane++)
    if (mask >> lane & 1) operands_of<Exchange>(warp[lane]).result = votes;
}

}  // namespace

void sync_warp(Bits mask) { join_warp(mask, apply_nothing, nullptr); }

Bits shuffle(Bits mask, Bits value, int source_lane) {
  Exchange exchange{value, source_lane, 0};
  join_warp(mask, apply_shuffle, &exchange);
  return exchange.result;
}

Bits ballot(Bits mask, bool predicate) {
  Exchange exchange{predicate, 0, 0};
  join_warp(mask, apply_ballot, &exchange);
  return exchange.result;
}

}  // namespace emulator
