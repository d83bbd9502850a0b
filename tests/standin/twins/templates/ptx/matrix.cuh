/* Host twins of templates/ptx/matrix.cuh. As there, lane = 4 * g + t. */
#pragma once

#include "templates/ptx/convert.cuh"
#include "templates/ptx/copy.cuh"

struct TwinMatrixLoad {
    const void *row;
    Words result;
};

TWIN void twin_load_step(void *const *lanes)
{
    auto loads = reinterpret_cast<TwinMatrixLoad *const *>(lanes);
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++)
            loads[lane]->result.word[i] =
                static_cast<const u32 *>(loads[8 * i + lane / 4]->row)[lane % 4];
}

TWIN void twin_transposed_load_step(void *const *lanes)
{
    auto loads = reinterpret_cast<TwinMatrixLoad *const *>(lanes);
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int row = 8 * i + 2 * (lane % 4);
            u32 low = static_cast<const u16 *>(loads[row]->row)[lane / 4];
            u32 high = static_cast<const u16 *>(loads[row + 1]->row)[lane / 4];
            loads[lane]->result.word[i] = low | high << 16;
        }
}

TWIN Words twin_load(standin_warp_step *step, const void *row, const void *site)
{
    u64 offset = static_cast<const char *>(row) - machine->shared;
    if (offset >= machine->shared_bytes || offset % 16 != 0)
        machine->fault("a matrix row must lie in shared memory, aligned to 16 bytes", site);
    machine->access(row, 16, STANDIN_READ, site);
    TwinMatrixLoad load = {row};
    machine->meet_warp(step, &load, site);
    return load.result;
}

TWIN Words load_matrices(const void *row)
{
    return twin_load(twin_load_step, row, CALL_SITE);
}

TWIN Words load_matrices_transposed(const void *row)
{
    return twin_load(twin_transposed_load_step, row, CALL_SITE);
}

struct TwinProduct {
    float *sums;
    Words a;
    bf16_pair b[2];
};

TWIN void twin_multiply_step(void *const *lanes)
{
    typedef u32 PairRow __attribute__((vector_size(32)));
    typedef float Row __attribute__((vector_size(32)));
    auto products = reinterpret_cast<TwinProduct *const *>(lanes);

    u32 a_pairs[16][8];
    PairRow b_pairs[8];
    for (int lane = 0; lane < WARP; lane++) {
        int g = lane / 4;
        int t = lane % 4;
        for (int i = 0; i < 4; i++)
            a_pairs[g + 8 * (i % 2)][t + 4 * (i / 2)] = products[lane]->a.word[i];
        b_pairs[t][g] = products[lane]->b[0];
        b_pairs[t + 4][g] = products[lane]->b[1];
    }

    for (int row = 0; row < 16; row++) {
        Row sum = {};
        for (int k = 0; k < 8; k++) {
            u32 a = a_pairs[row][k];
            sum += __builtin_bit_cast(float, a << 16) * reinterpret_cast<Row>(b_pairs[k] << 16) +
                   __builtin_bit_cast(float, a & 0xffff0000U) *
                       reinterpret_cast<Row>(b_pairs[k] & 0xffff0000U);
        }
        for (int column = 0; column < 8; column++)
            products[4 * (row % 8) + column / 2]->sums[2 * (row / 8) + column % 2] += sum[column];
    }
}

TWIN void twin_multiply_add(float *sums, Words a, bf16_pair b_low, bf16_pair b_high)
{
    TwinProduct product = {sums, a, {b_low, b_high}};
    machine->meet_warp(twin_multiply_step, &product, CALL_SITE);
}

/* Inlined, so that an `a` that lies in shared or global memory is read under the checks. */
DEVICE void multiply_add(float (&sums)[4], const Words &a, bf16_pair b_low, bf16_pair b_high)
{
    twin_multiply_add(sums, a, b_low, b_high);
}

struct TwinCodeProduct {
    float *sums;
    Words a;
    u32 b[2];
    u32 a_scales;
    u32 b_scales;
};

/* E4M3, or with 4 bits E2M1 and its scales. Unlike the hardware's, the sums keep all their digits.
 */
template <int BITS>
TWIN void twin_multiply_codes_step(void *const *lanes)
{
    constexpr int DEPTH = 256 / BITS;
    typedef float Row __attribute__((vector_size(32)));
    auto products = reinterpret_cast<TwinCodeProduct *const *>(lanes);
    static float e4m3[256];
    static float e2m1[16];
    for (u32 code = 0; e4m3[255] == 0 && code < 256; code++) {
        e2m1[code % 16] = twin_e2m1(code % 16);
        e4m3[code] = twin_e4m3(code);
    }

    Row b[DEPTH];
    for (int i = 0; i < 8 * DEPTH; i++) {
        TwinCodeProduct *const *quad = products + i / DEPTH * 4;
        int k = i % DEPTH;
        u32 code = quad[k * BITS / 32 % 4]->b[k * BITS / 128] >> k * BITS % 32;
        b[k][i / DEPTH] = BITS == 8 ? e4m3[code % 256]
                                    : e2m1[code % 16] * e4m3[quad[0]->b_scales >> k / 16 * 8 & 127];
    }
    for (int row = 0; row < 16; row++) {
        TwinCodeProduct *const *quad = products + row % 8 * 4;
        Row sum = {};
        for (int k = 0; k < DEPTH; k++) {
            u32 code =
                quad[k * BITS / 32 % 4]->a.word[k * BITS / 128 * 2 + row / 8] >> k * BITS % 32;
            sum += b[k] * (BITS == 8 ? e4m3[code % 256]
                                     : e2m1[code % 16] *
                                           e4m3[quad[row / 8]->a_scales >> k / 16 * 8 & 127]);
        }
        for (int column = 0; column < 8; column++)
            quad[column / 2]->sums[2 * (row / 8) + column % 2] += sum[column];
    }
}

template <int BITS>
TWIN void twin_multiply_codes(TwinCodeProduct product)
{
    machine->meet_warp(twin_multiply_codes_step<BITS>, &product, CALL_SITE);
}

DEVICE void multiply_add_e4m3(float (&sums)[4], const Words &a, u32 b_low, u32 b_high)
{
    twin_multiply_codes<8>({sums, a, {b_low, b_high}});
}

DEVICE void multiply_add_nvfp4(float (&sums)[4], const Words &a, u32 a_scales, u32 b_low,
                               u32 b_high, u32 b_scales)
{
    twin_multiply_codes<4>({sums, a, {b_low, b_high}, a_scales, b_scales});
}
