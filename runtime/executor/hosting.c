#include "runtime/executor/hosting.h"

#include <string.h>

/* The hits of a cache that keeps the experts used last, by its share of them all. They were
 * published for gpt-oss-120b writing code (MoEArc's traces); prose hits more often. */
static const struct {
    double share;
    double hit_rate;
} HIT_RATES[] = {{0, 0},       {0.06, 0.39}, {0.09, 0.48}, {0.13, 0.56}, {0.19, 0.65},
                 {0.25, 0.73}, {0.39, 0.85}, {0.63, 0.93}, {1, 1}};

uint32_t hosting_pieces(const plan_movable *movable, hosting_sizes hosting)
{
    return MOEC_MIN(movable->count,
                    movable->kind == PLAN_MOVABLE_TABLE ? hosting.has_tables : hosting.experts);
}

uint64_t hosting_freed_bytes(const plan_movable *movable, hosting_sizes hosting)
{
    uint64_t bytes = hosting_pieces(movable, hosting) * movable->bytes_each;
    return bytes - bytes % PLAN_BUFFER_ALIGNMENT;
}

uint64_t hosting_experts(const plan_file *part, hosting_sizes hosting)
{
    uint64_t experts = 0;
    for (size_t index = 0; index < part->movable_count; index++)
        if (part->movables[index].kind == PLAN_MOVABLE_UP)
            experts += hosting_pieces(&part->movables[index], hosting);
    return experts;
}

uint32_t hosting_slots(const plan_file *part, hosting_sizes hosting)
{
    return (uint32_t)MOEC_MIN(hosting_experts(part, hosting), hosting.slots);
}

uint64_t hosting_slot_bytes(const plan_file *part, hosting_sizes hosting)
{
    return hosting_slots(part, hosting) *
           expert_cache_layout_of(part->movables, part->movable_count).slot_bytes;
}

uint64_t hosting_card_bytes(const plan_file *part, hosting_sizes hosting, uint64_t weight_bytes)
{
    if (!hosting_is_used(hosting))
        return weight_bytes;
    for (size_t index = 0; index < part->movable_count; index++)
        weight_bytes -= hosting_freed_bytes(&part->movables[index], hosting);
    return round_up(weight_bytes, PLAN_BUFFER_ALIGNMENT) + hosting_slot_bytes(part, hosting);
}

uint64_t hosting_weight_bytes(const plan_file *part, hosting_sizes hosting)
{
    uint64_t bytes = 0;
    for (size_t index = 0; index < part->movable_count; index++)
        bytes += hosting_pieces(&part->movables[index], hosting) * part->movables[index].bytes_each;
    return bytes;
}

uint64_t hosting_host_bytes(const plan_file *plan, const engine_sizes *sizes)
{
    uint64_t most = 0;
    for (const plan_file *part = plan; part; part = part->next)
        most = MOEC_MAX(most, hosting_weight_bytes(part, sizes->hosting));
    return most > 0 ? most + sizes->overhead.host_bytes : 0;
}

host_room hosting_room_for_each(const rank_host *hosts, uint32_t count)
{
    host_room each = {true, UINT64_MAX};
    for (const rank_host *host = hosts; host < hosts + count; host++) {
        uint64_t sharers = 1;
        for (const rank_host *other = hosts; other < hosts + count; other++)
            sharers +=
                other != host && memcmp(&other->machine, &host->machine, sizeof host->machine) == 0;
        each.is_apart &= host->room.is_apart;
        each.available_bytes = MOEC_MIN(each.available_bytes, host->room.available_bytes / sharers);
    }
    return each;
}

static double cache_hit_rate(double share)
{
    size_t above = 1;
    while (above + 1 < MOEC_COUNT(HIT_RATES) && HIT_RATES[above].share < share)
        above++;
    double along = (share - HIT_RATES[above - 1].share) /
                   (HIT_RATES[above].share - HIT_RATES[above - 1].share);
    return (1 - along) * HIT_RATES[above - 1].hit_rate + along * HIT_RATES[above].hit_rate;
}

/* Of the experts that lie on the host. */
static double miss_rate(const plan_file *part, hosting_sizes hosting)
{
    uint64_t experts = hosting_experts(part, hosting);
    if (experts == 0)
        return 0;
    double share = (double)hosting_slots(part, hosting) / (double)experts;
    /* A cache that cannot hold one token's experts keeps the same ones, and gains nothing by
     * locality. */
    bool holds_a_token = share * part->model->experts >= part->model->experts_per_token;
    return 1 - (holds_a_token ? cache_hit_rate(share) : share);
}

double hosting_hit_rate(const plan_file *part, hosting_sizes hosting)
{
    uint64_t all = hosting_experts(part, (hosting_sizes){UINT32_MAX});
    return 1 - miss_rate(part, hosting) * (double)hosting_experts(part, hosting) /
                   (double)MOEC_MAX(all, 1);
}

double hosting_missed_bytes(const plan_file *part, hosting_sizes hosting)
{
    double bytes = (double)hosting_weight_bytes(part, (hosting_sizes){hosting.experts});
    return miss_rate(part, hosting) * bytes * part->model->experts_per_token /
           MOEC_MAX(part->model->experts, 1);
}

uint32_t hosting_probe_blocks(const plan_launch *probe, uint64_t buffer_bytes)
{
    uint64_t block_bytes = probe->traffic.weight_bytes / MOEC_MAX(probe->grid[0], 1);
    return (uint32_t)MOEC_MIN(probe->grid[0], buffer_bytes / MOEC_MAX(block_bytes, 1));
}
