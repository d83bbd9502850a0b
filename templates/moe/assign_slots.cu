/* Gives the experts that a layer has chosen slots in the card's cache.
 *
 * Computes  Which of them lie only on the host. Each of those takes the slot that has been unused
 *           for longest, and joins the list for fetch_experts.cu. In a long prompt, so do all of
 *           the next layer's. An expert for which no slot is left is read from the host in place.
 * Layout    See runtime/plan/expert_cache.h. A block ranks ASSIGN_TOKENS tokens, and the last one
 *           to finish does the rest.
 * Bound by  Latency. Finding a slot takes the whole block one barrier, which is little beside the
 *           copy that follows. */
#include "runtime/plan/expert_cache.h"
#include "templates/moe/top_k.cuh"

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP;
constexpr int ROUTED = LOCAL_EXPERTS - SHARED;
constexpr u64 NO_SLOT = ~0ULL;

struct Arguments {
    u64 *clock;
    const step_header *step;
    RouterData router;
    RoutingTerms terms;
    u32 *counters; /* One for each expert, then one for the blocks. */
    expert_cache *cache;
    const expert_cache_layer *layers;
    u64 *addresses;
    int *copies;
    expert_slot *slots;
    int layer;
    int first_expert;
    int is_prompt;
    int long_rows; /* From so many rows on, a prompt is long if it also chooses most experts. */
};

struct Shared {
    u64 oldest[2][WARPS];
    u32 is_chosen[ROUTED];
    u32 chosen;
    u32 chosen_of_host; /* Those that do not stay on the card for good. */
    u32 copies[2];      /* For this layer, and for the next. */
    bool is_last;
};

DEVICE void mark_choices(const Arguments &arguments)
{
    int first = static_cast<int>(blockIdx.x) * ASSIGN_TOKENS;
    int end = min(first + ASSIGN_TOKENS, arguments.step->row_count);
    for (int token = first + warp_index(); token < end; token += WARPS) {
        ExpertRanking ranking(arguments.router, arguments.terms, token);
        for (int k = 0; k < CHOSEN; k++) {
            int expert = local_expert(ranking.next(), arguments.first_expert);
            if (lane_index() == 0 && !is_elsewhere(expert))
                arguments.counters[expert] = 1;
        }
    }
}

struct Block {
    const Arguments &arguments;
    Shared &shared;
    expert_cache cache = *arguments.cache;
    expert_cache_layer own = arguments.layers[arguments.layer];
    bool looks_ahead = false;
    u64 time = EXPERT_COLD; /* For the slots that this step uses. */

    DEVICE u64 &address(int matrix, int entry) const
    {
        return arguments.addresses[matrix * cache.layer_count * cache.pitch + entry];
    }

    DEVICE u64 host_address(int matrix, int entry) const
    {
        const expert_cache_layer &layer = arguments.layers[entry / cache.pitch];
        return layer.on_host[matrix] + entry % cache.pitch * layer.bytes[matrix];
    }

    DEVICE bool is_missing(int entry) const
    {
        return address(0, entry) == host_address(0, entry);
    }

    /* It leaves the counters at zero. */
    DEVICE void list_misses() const
    {
        for (int expert = thread_index(); expert < ROUTED; expert += THREADS) {
            shared.is_chosen[expert] = arguments.counters[expert];
            arguments.counters[expert] = 0;
            if (!shared.is_chosen[expert])
                continue;
            atomic_add(&shared.chosen, 1);
            if (expert >= own.host_experts)
                continue;
            atomic_add(&shared.chosen_of_host, 1);
            int entry = arguments.layer * cache.pitch + expert;
            if (is_missing(entry))
                arguments.copies[atomic_add(&shared.copies[0], 1)] = entry;
        }
    }

    /* A prompt, or a step that needs more experts than there are slots, would push out all that is
     * cached before using any of it again. So the slots that it takes are the next to go. */
    DEVICE void choose_policy()
    {
        bool is_too_wide =
            static_cast<int>(shared.chosen_of_host) * cache.layer_count > cache.slot_count;
        time = arguments.is_prompt || is_too_wide ? EXPERT_COLD : cache.time;
        looks_ahead =
            arguments.step->row_count >= arguments.long_rows && 8 * shared.chosen >= 7 * ROUTED;
    }

    DEVICE void touch_hits() const
    {
        for (int expert = thread_index(); expert < own.host_experts; expert += THREADS) {
            int entry = arguments.layer * cache.pitch + expert;
            if (shared.is_chosen[expert] && !is_missing(entry))
                arguments.slots[(address(0, entry) - cache.first_slot[0]) / cache.slot_bytes]
                    .last_use = time;
        }
    }

    DEVICE void list_next_layer() const
    {
        int next = arguments.layer + 1;
        for (int expert = thread_index(); expert < arguments.layers[next].host_experts;
             expert += THREADS)
            if (is_missing(next * cache.pitch + expert))
                arguments.copies[shared.copies[0] + atomic_add(&shared.copies[1], 1)] =
                    next * cache.pitch + expert;
    }

    DEVICE bool is_needed(int entry) const
    {
        int layer = entry / cache.pitch;
        return layer == arguments.layer ? shared.is_chosen[entry % cache.pitch]
                                        : looks_ahead && layer == arguments.layer + 1;
    }

    /* Of this thread's slots that may be given away. It gives the time, and below it the number. */
    DEVICE u64 own_oldest() const
    {
        u64 oldest = NO_SLOT;
#pragma unroll 4
        for (int index = thread_index(); index < cache.slot_count; index += THREADS) {
            expert_slot slot = arguments.slots[index];
            u64 key = slot.last_use << EXPERT_SLOT_BITS | static_cast<u64>(index);
            oldest = !is_needed(slot.entry) && key < oldest ? key : oldest;
        }
        return oldest;
    }

    DEVICE u64 oldest_in_block(u64 own_key, int round) const
    {
        u32 high = warp_max_unsigned(static_cast<u32>(~own_key >> 32));
        u32 low = warp_max_unsigned(~own_key >> 32 == high ? static_cast<u32>(~own_key) : 0);
        if (lane_index() == 0)
            shared.oldest[round % 2][warp_index()] = ~(static_cast<u64>(high) << 32 | low);
        sync_block();
        u64 oldest = NO_SLOT;
        for (u64 key : shared.oldest[round % 2])
            oldest = key < oldest ? key : oldest;
        return oldest;
    }

    DEVICE void give_slot(u64 index, int entry) const
    {
        expert_slot &slot = arguments.slots[index];
        for (int matrix = 0; matrix < EXPERT_MATRICES; matrix++) {
            address(matrix, slot.entry) = host_address(matrix, slot.entry);
            address(matrix, entry) = cache.first_slot[matrix] + index * cache.slot_bytes;
        }
        slot = {time, entry};
    }

    /* Gives the number of copies that got one. */
    DEVICE int give_slots() const
    {
        auto wanted = static_cast<int>(shared.copies[0] + shared.copies[1]);
        u64 own_key = wanted > 0 ? own_oldest() : NO_SLOT;
        for (int given = 0; given < wanted; given++) {
            u64 oldest = oldest_in_block(own_key, given);
            if (oldest == NO_SLOT)
                return given;
            if (oldest != own_key)
                continue;
            give_slot(oldest % (1 << EXPERT_SLOT_BITS), arguments.copies[given]);
            own_key = own_oldest();
        }
        return wanted;
    }

    DEVICE void record(int given) const
    {
        expert_cache &stored = *arguments.cache;
        stored.time = cache.time + 1;
        stored.copy_ends[0] = min(given, static_cast<int>(shared.copies[0]));
        stored.copy_ends[1] = given;
        if (arguments.is_prompt)
            return;
        stored.counts = {
            cache.counts.chosen + shared.chosen, cache.counts.missed + shared.copies[0],
            cache.counts.missed_bytes + shared.copies[0] * (own.bytes[0] + own.bytes[1])};
    }
};

KERNEL(assign_slots, THREADS, 128, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    if (thread_index() == 0)
        shared.chosen = shared.chosen_of_host = shared.copies[0] = shared.copies[1] = 0;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    mark_choices(arguments);
    if (!is_last_block(arguments.counters + ROUTED, static_cast<int>(gridDim.x), shared.is_last))
        return;
    Block block = {arguments, shared};
    block.list_misses();
    sync_block();
    block.choose_policy();
    if (block.time != EXPERT_COLD)
        block.touch_hits();
    if (block.looks_ahead)
        block.list_next_layer();
    sync_block();
    int given = block.give_slots();
    if (thread_index() == 0)
        block.record(given);
}
