/* What it means for one part of a plan that some of its weights lie in the host's memory.
 *
 * The card then holds the other weights, closed up, and after them the slots of its cache. */
#ifndef MOEC_EXECUTOR_HOSTING_H
#define MOEC_EXECUTOR_HOSTING_H

#include "runtime/base/host.h"
#include "runtime/executor/sizes.h"
#include "runtime/plan/movables.h"

enum {
    HOSTING_MOST_SLOTS = (1 << EXPERT_SLOT_BITS) - 1
};

static inline bool hosting_is_used(hosting_sizes hosting)
{
    return hosting.experts > 0 || hosting.has_tables;
}

/* So many of its pieces lie on the host, from the first. */
uint32_t hosting_pieces(const plan_movable *movable, hosting_sizes hosting);
/* The weights after it move up by this much on the card, which keeps their alignment. */
uint64_t hosting_freed_bytes(const plan_movable *movable, hosting_sizes hosting);

/* These two count the experts of all layers: those on the host, and the slots for them. */
uint64_t hosting_experts(const plan_file *part, hosting_sizes hosting);
uint32_t hosting_slots(const plan_file *part, hosting_sizes hosting);
uint64_t hosting_slot_bytes(const plan_file *part, hosting_sizes hosting); /* Of all slots. */

/* The size of the card's buffer for `weight_bytes` of the plan's weights. */
uint64_t hosting_card_bytes(const plan_file *part, hosting_sizes hosting, uint64_t weight_bytes);
uint64_t hosting_weight_bytes(const plan_file *part, hosting_sizes hosting); /* On the host. */
/* With the overhead, for the part that takes most. It is 0 with all weights on the card. */
uint64_t hosting_host_bytes(const plan_file *plan, const engine_sizes *sizes);

typedef struct {
    host_room room;
    host_identity machine;
} rank_host;

/* What every rank can have, if those on one machine divide its room equally. */
host_room hosting_room_for_each(const rank_host *hosts, uint32_t count);

/* The share of a token's experts that is likely to be on the card, for real text. */
double hosting_hit_rate(const plan_file *part, hosting_sizes hosting);
/* What such a token is likely to need from the host. */
double hosting_missed_bytes(const plan_file *part, hosting_sizes hosting);

/* The probe reads the start of the weights' buffer, which may be shorter than it was compiled for.
 * This gives the blocks of its launch that stay within `buffer_bytes`. */
uint32_t hosting_probe_blocks(const plan_launch *probe, uint64_t buffer_bytes);

#endif
