/* Where a rank stands in a plan_split, and with whom it talks.
 *
 * Ranks count through tensor shares first, then replicas, then stages. So those that exchange data
 * in every layer are neighbours, and likely to be on one machine. */
#ifndef MOEC_PLAN_SPLIT_H
#define MOEC_PLAN_SPLIT_H

#include <stdbool.h>

#include <stddef.h>

#include "runtime/plan/format.h"

/* The number of ranks along one axis. A zeroed split has one. */
static inline uint32_t split_size(const plan_split *split, plan_axis axis)
{
    return split->sizes[axis] ? split->sizes[axis] : 1;
}

/* How far apart two neighbours on an axis are; for PLAN_AXES, the number of ranks. */
static inline uint32_t split_stride(const plan_split *split, plan_axis axis)
{
    uint32_t stride = 1;
    for (plan_axis inner = 0; inner < axis; inner++)
        stride *= split_size(split, inner);
    return stride;
}

static inline uint32_t split_ranks(const plan_split *split)
{
    return split_stride(split, PLAN_AXES);
}

static inline uint32_t split_place(const plan_split *split, uint32_t rank, plan_axis axis)
{
    return rank / split_stride(split, axis) % split_size(split, axis);
}

static inline bool split_is_last_stage(const plan_split *split, uint32_t rank)
{
    return split_place(split, rank, PLAN_AXIS_STAGE) + 1 == split_size(split, PLAN_AXIS_STAGE);
}

/* Whether collectives run along an axis. Replicas that have all the experts need none. */
static inline bool split_talks_along(const plan_split *split, plan_axis axis)
{
    return split_size(split, axis) > 1 && (axis != PLAN_AXIS_REPLICA || split->spreads_experts);
}

/* Gives the part of the file that a rank reads. Replicas that have all the experts are alike, and
 * read the same parts. */
static inline uint32_t split_part_of(const plan_split *split, uint32_t rank)
{
    if (split->spreads_experts)
        return rank;
    return split_place(split, rank, PLAN_AXIS_STAGE) * split_size(split, PLAN_AXIS_TENSOR) +
           split_place(split, rank, PLAN_AXIS_TENSOR);
}

static inline uint32_t split_parts(const plan_split *split)
{
    return split_part_of(split, split_ranks(split) - 1) + 1;
}

/* For any kind of launch but a kernel. */
static inline const char *plan_collective_name(plan_launch_kind kind)
{
    static const char *const names[PLAN_LAUNCH_KINDS] = {
        [PLAN_LAUNCH_ALL_REDUCE] = "all_reduce",
        [PLAN_LAUNCH_ALL_GATHER] = "all_gather",
        [PLAN_LAUNCH_REDUCE_SCATTER] = "reduce_scatter",
        [PLAN_LAUNCH_SEND] = "send",
        [PLAN_LAUNCH_RECEIVE] = "receive",
    };
    return names[kind];
}

/* Says why a plan with this split and largest decode bucket cannot verify drafts, or gives NULL. */
static inline const char *split_forbids_drafts(const plan_split *split, uint32_t most_rows)
{
    if (split_size(split, PLAN_AXIS_STAGE) > 1)
        return "under --pp, tokens return through the host";
    if (split_talks_along(split, PLAN_AXIS_REPLICA))
        return "under --dp with --ep, all replicas must run the same programs";
    return most_rows < 2 ? "that needs a decode bucket of 2 or more" : NULL;
}

#endif
