/* Host twins of templates/ptx/sync.cuh. */
#pragma once

#include "templates/types.cuh"

TWIN void sync_block()
{
    machine->meet_block(CALL_SITE);
}

TWIN void sync_warp()
{
    machine->meet_warp(nullptr, nullptr, CALL_SITE);
}

struct TwinExchange {
    u32 value;
    u32 source_lane;
    u32 result;
};

TWIN void twin_shuffle_step(void *const *lanes)
{
    auto exchanges = reinterpret_cast<TwinExchange *const *>(lanes);
    for (int lane = 0; lane < WARP; lane++)
        exchanges[lane]->result = exchanges[exchanges[lane]->source_lane % WARP]->value;
}

TWIN void twin_max_step(void *const *lanes)
{
    auto exchanges = reinterpret_cast<TwinExchange *const *>(lanes);
    u32 largest = 0;
    for (int lane = 0; lane < WARP; lane++)
        largest = exchanges[lane]->value > largest ? exchanges[lane]->value : largest;
    for (int lane = 0; lane < WARP; lane++)
        exchanges[lane]->result = largest;
}

TWIN u32 shuffle(u32 value, int source_lane)
{
    TwinExchange exchange = {value, static_cast<u32>(source_lane)};
    machine->meet_warp(twin_shuffle_step, &exchange, CALL_SITE);
    return exchange.result;
}

TWIN u32 shuffle_xor(u32 value, int lane_mask)
{
    TwinExchange exchange = {value, machine->thread ^ lane_mask};
    machine->meet_warp(twin_shuffle_step, &exchange, CALL_SITE);
    return exchange.result;
}

TWIN u32 warp_max_unsigned(u32 value)
{
    TwinExchange exchange = {value};
    machine->meet_warp(twin_max_step, &exchange, CALL_SITE);
    return exchange.result;
}

/* Threads take turns, so a plain addition is atomic. */
template <class Word>
TWIN Word twin_add(Word *address, Word amount, const void *site)
{
    if (reinterpret_cast<u64>(address) % sizeof(Word) != 0)
        machine->fault("misaligned atomic", site);
    machine->access(address, sizeof(Word), STANDIN_ATOMIC, site);
    Word before = *address;
    *address = before + amount;
    return before;
}

TWIN u32 atomic_add(u32 *address, u32 amount)
{
    return twin_add(address, amount, CALL_SITE);
}

TWIN u64 atomic_add(u64 *address, u64 amount)
{
    return twin_add(address, amount, CALL_SITE);
}

TWIN u32 count_arrival(u32 *counter)
{
    u32 before = twin_add(counter, 1U, CALL_SITE);
    machine->arrive();
    return before;
}

TWIN void count_for_next_launch(u32 *counter)
{
    twin_add(counter, 1U, CALL_SITE);
    machine->count_for_next_launch(counter);
}

TWIN void wait_for_count(const u32 *counter, u32 count)
{
    machine->wait_for_count(counter, count, CALL_SITE);
}
