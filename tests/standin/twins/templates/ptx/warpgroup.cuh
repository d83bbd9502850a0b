/* Host twins of templates/ptx/warpgroup.cuh.
 *
 * A product checks its tile when it starts, and reads it and adds to its sums only when it is
 * waited for. The two fences and the counts of registers are not modelled. */
#pragma once

#include "templates/ptx/matrix.cuh"

enum TwinProductKind {
    TWIN_ADDING,
    TWIN_REPLACING,
    TWIN_ADDING_ROWS,
};

struct TwinStartedProduct {
    float (*sums)[4];
    Words a;
    const char *tile;
    int step;
    int groups;
    TwinProductKind kind;
    bool is_e4m3; /* Its fours lie where pairs of BF16 would. */
    bool is_f16;
    u32 batch;
};

constexpr u32 TWIN_MAX_PRODUCTS = 32;

static struct TwinProductQueue {
    u32 started;
    u32 finished;
    u32 open_batch;
    TwinStartedProduct products[TWIN_MAX_PRODUCTS];
} twin_product_queues[1024];

TWIN const bf16 *twin_tile_piece(const TwinStartedProduct &product, int row, int piece)
{
    return reinterpret_cast<const bf16 *>(product.tile + row * 128 + (piece ^ row % 8) * 16);
}

TWIN void twin_check_tile(const TwinStartedProduct &product, const void *site)
{
    for (int i = static_cast<int>(machine->thread % WARP); i < 16 * product.groups; i += WARP) {
        const bf16 *piece = product.kind == TWIN_ADDING_ROWS
                                ? twin_tile_piece(product, 16 * product.step + i / 8, i % 8)
                                : twin_tile_piece(product, i / 2, 2 * product.step + i % 2);
        machine->access(piece, 16, STANDIN_READ, site);
    }
}

/* Entries k and k + 1 of b's column n. */
TWIN bf16_pair twin_operand_pair(const TwinStartedProduct &product, int k, int n)
{
    k += 16 * product.step;
    if (product.kind != TWIN_ADDING_ROWS)
        return reinterpret_cast<const u32 *>(twin_tile_piece(product, n, k / 8))[k % 8 / 2];
    u32 second = twin_tile_piece(product, k + 1, n / 8)[n % 8];
    return twin_tile_piece(product, k, n / 8)[n % 8] | second << 16;
}

TWIN void twin_multiply_f16_step(void *const *lanes)
{
    auto products = reinterpret_cast<TwinProduct *const *>(lanes);
    float a[16][16];
    float b[8][16];
    for (int i = 0; i < WARP * 8; i++) {
        const TwinProduct &own = *products[i / 8];
        int word = i % 8 / 2;
        int k = i / 8 % 4 * 2 + i % 2;
        a[i / 32 + word % 2 * 8][k + word / 2 * 8] = twin_f16(own.a.word[word] >> i % 2 * 16);
        if (word < 2)
            b[i / 32][k + word * 8] = twin_f16(own.b[word] >> i % 2 * 16);
    }
    for (int row = 0; row < 16; row++) {
        for (int column = 0; column < 8; column++) {
            float sum = 0;
            for (int k = 0; k < 16; k++)
                sum += a[row][k] * b[column][k];
            products[4 * (row % 8) + column / 2]->sums[2 * (row / 8) + column % 2] += sum;
        }
    }
}

TWIN void twin_warpgroup_step(void *const *lanes)
{
    auto started = reinterpret_cast<const TwinStartedProduct *const *>(lanes);
    TwinProduct products[WARP];
    TwinCodeProduct code_products[WARP];
    void *parts[WARP];
    for (int group = 0; group < started[0]->groups; group++) {
        for (int lane = 0; lane < WARP; lane++) {
            const TwinStartedProduct &mine = *started[lane];
            int k = lane % 4 * 2;
            int n = 8 * group + lane / 4;
            for (int i = 0; mine.kind == TWIN_REPLACING && i < 4; i++)
                mine.sums[group][i] = 0;
            products[lane] = {mine.sums[group],
                              mine.a,
                              {twin_operand_pair(mine, k, n), twin_operand_pair(mine, k + 8, n)}};
            code_products[lane] = {
                mine.sums[group], mine.a, {products[lane].b[0], products[lane].b[1]}};
            parts[lane] =
                mine.is_e4m3 ? static_cast<void *>(&code_products[lane]) : &products[lane];
        }
        if (started[0]->is_e4m3)
            twin_multiply_codes_step<8>(parts);
        else
            (started[0]->is_f16 ? twin_multiply_f16_step : twin_multiply_step)(parts);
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

template <int GROUPS, bool IS_F16 = false>
DEVICE void warpgroup_multiply_add(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product(
        {sums, a, static_cast<const char *>(tile), step, GROUPS, TWIN_ADDING, false, IS_F16});
}

template <int GROUPS, bool IS_F16 = false>
DEVICE void warpgroup_multiply(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product(
        {sums, a, static_cast<const char *>(tile), step, GROUPS, TWIN_REPLACING, false, IS_F16});
}

template <int GROUPS>
DEVICE void warpgroup_multiply_add_e4m3(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product({sums, a, static_cast<const char *>(tile), step, GROUPS, TWIN_ADDING, true});
}

template <int GROUPS>
DEVICE void warpgroup_multiply_e4m3(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product(
        {sums, a, static_cast<const char *>(tile), step, GROUPS, TWIN_REPLACING, true});
}

template <bool IS_F16 = false>
DEVICE void warpgroup_multiply_add_rows(float (*sums)[4], Words a, const void *tile, int step)
{
    twin_start_product(
        {sums, a, static_cast<const char *>(tile), step, 8, TWIN_ADDING_ROWS, false, IS_F16});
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

template <int REGISTERS>
DEVICE void give_up_registers()
{
}

template <int REGISTERS>
DEVICE void take_registers()
{
}
