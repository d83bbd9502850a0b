/* Host twins of templates/ptx/warpgroup.cuh.
 *
 * A product checks its tile when it starts, and reads it and adds to its sums only when it is
 * waited for. The two fences are not modelled. */
#pragma once

#include "templates/ptx/matrix.cuh"

struct TwinStartedProduct {
    float (*sums)[4];
    Words a;
    const char *tile;
    int step;
    int groups;
    u32 batch;
};

constexpr u32 TWIN_MAX_PRODUCTS = 32;

static struct TwinProductQueue {
    u32 started;
    u32 finished;
    u32 open_batch;
    TwinStartedProduct products[TWIN_MAX_PRODUCTS];
} twin_product_queues[1024];

TWIN const u32 *twin_tile_piece(const TwinStartedProduct &product, int row, int half)
{
    int place = (2 * product.step + half) ^ row % 8;
    return reinterpret_cast<const u32 *>(product.tile + row * 128 + place * 16);
}

TWIN void twin_check_tile(const TwinStartedProduct &product, const void *site)
{
    for (int i = static_cast<int>(machine->thread % WARP); i < 16 * product.groups; i += WARP)
        machine->access(twin_tile_piece(product, i / 2, i % 2), 16, STANDIN_READ, site);
}

TWIN void twin_warpgroup_step(void *const *lanes)
{
    auto started = reinterpret_cast<const TwinStartedProduct *const *>(lanes);
    TwinProduct products[WARP];
    void *parts[WARP];
    for (int group = 0; group < started[0]->groups; group++) {
        for (int lane = 0; lane < WARP; lane++) {
            const TwinStartedProduct &mine = *started[lane];
            int row = 8 * group + lane / 4;
            products[lane] = {
                mine.sums[group],
                mine.a,
                {twin_tile_piece(mine, row, 0)[lane % 4], twin_tile_piece(mine, row, 1)[lane % 4]}};
            parts[lane] = &products[lane];
        }
        twin_multiply_step(parts);
    }
}

TWIN void twin_start_product(TwinStartedProduct product)
{
    TwinProductQueue &queue = twin_product_queues[machine->thread];
    if (machine->threads % (4 * WARP) != 0)
        machine->fault("a block with warpgroup products must be whole warpgroups", CALL_SITE);
    if ((product.tile - machine->shared) % 1024 != 0)
        machine->fault("a warpgroup's tile must be aligned to 1024 bytes", CALL_SITE);
    if (queue.started - queue.finished == TWIN_MAX_PRODUCTS)
        machine->fault("too many warpgroup products are unfinished", CALL_SITE);
    twin_check_tile(product, CALL_SITE);
    product.batch = queue.open_batch;
    queue.products[queue.started++ % TWIN_MAX_PRODUCTS] = product;
}

template <int GROUPS>
DEVICE void warpgroup_multiply_add(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product({sums, a, static_cast<const char *>(tile), step, GROUPS});
}

TWIN void warpgroup_commit()
{
    twin_product_queues[machine->thread].open_batch++;
}

template <int PENDING>
TWIN void warpgroup_wait()
{
    TwinProductQueue &queue = twin_product_queues[machine->thread];
    for (; queue.finished != queue.started; queue.finished++) {
        TwinStartedProduct &product = queue.products[queue.finished % TWIN_MAX_PRODUCTS];
        if (queue.open_batch - product.batch <= PENDING)
            break;
        twin_check_tile(product, CALL_SITE);
        machine->meet_warp(twin_warpgroup_step, &product, CALL_SITE);
    }
}

DEVICE void publish_to_warpgroups()
{
}

DEVICE void warpgroup_begin()
{
}
