/* gemm_persistent.cu's operands and products when its input is QUANTISED to FP8.
 *
 * A stage holds a block of 128 columns, so that a token's row of it is as long as a BF16 tile's.
 * The tensor cores keep few digits of a sum of FP8 products, and each block may have its own
 * scales. So they sum one block at a time, and that is scaled and added to the job's FP32
 * accumulators. While one warpgroup does so, the other multiplies. */
#pragma once

#include "templates/matmul/jobs.cuh"
#include "templates/matmul/products.cuh"
#include "templates/weights/code_tile.cuh"

/* A thread's registers hold the accumulators of this many groups of tokens: the job's, for each of
 * its strips, and those of the block that is being summed. */
constexpr int HELD_GROUPS = 50;
constexpr int BLOCK_STEPS = 4; /* A step is the 32 columns of one instruction. */

/* Gives the groups that are multiplied at once. A job too wide for HELD_GROUPS is multiplied in
 * parts, each of an even number of groups. */
DEVICE constexpr int part_groups(int groups)
{
    int room = HELD_GROUPS - WIDE_STRIPS * groups;
    int parts = (groups + room - 1) / room;
    return parts == 1 ? groups : (groups + 2 * parts - 1) / (2 * parts) * 2;
}

template <int GROUPS>
using BlockSums = float[part_groups(GROUPS)][4];

/* Everything in a stage except the tokens' codes. */
struct Fp8Operands {
    Words codes[JOB_STRIPS][BLOCK_STEPS][WARP];
    Words block_scales[JOB_STRIPS];
    /* Entry [i][t] has the scales of tokens 2t and 2t + 1 in groups 2i and 2i + 1. */
    FourFloats token_scales[(JOB_GROUPS + 1) / 2][4];

    /* One warp calls this. If the last block has only one tile, that is copied twice, and the
     * second copy is multiplied by zeros. */
    template <int STRIP_COUNT>
    DEVICE void request_weights(const u8 *first_strip, int block, Barrier &filled)
    {
        constexpr int TILE = TILE_CODE_BYTES(FORMAT_FP8);
        expect_bytes(filled, STRIP_COUNT * BLOCK_TILES * TILE);
        const u8 *source = first_strip + block * BLOCK_TILES * TILE;
#pragma unroll 8
        for (int strip = 0; strip < STRIP_COUNT; strip++, source += Weights::BYTES) {
            if (READ_ONCE && block < TILES / BLOCK_TILES) {
                copy_bulk<BLOCK_TILES * TILE>(codes[strip], source, filled, read_once_policy());
            } else if (block < TILES / BLOCK_TILES) {
                copy_bulk<BLOCK_TILES * TILE>(codes[strip], source, filled);
            } else if (TILES % BLOCK_TILES != 0) {
                copy_bulk<TILE>(codes[strip][0], source, filled);
                copy_bulk<TILE>(codes[strip][BLOCK_STEPS / 2], source, filled);
            }
        }
        if (FORMAT == FORMAT_FP8_BLOCK && lane_index() < STRIP_COUNT)
            copy_async(&block_scales[lane_index()], first_strip + lane_index() * Weights::BYTES +
                                                        Weights::SCALES_AT +
                                                        block * BLOCK_TILES * sizeof(Words));
    }

    /* The threads that copy the tokens' codes call this. */
    DEVICE void request_token_scales(const JobData &data, const Job &job, int block)
    {
#pragma unroll
        for (u32 first = 0; first < JOB_TOKENS; first += GROUP_THREADS) {
            u32 token = first + threadIdx.x % GROUP_THREADS;
            u32 group = token / GROUP_TOKENS;
            if (token < JOB_TOKENS) {
                u64 row = job.source(token);
                copy_word_async(token_scales[group / 2][token % GROUP_TOKENS / 2].value +
                                    group % 2 * 2 + token % 2,
                                data.fp8_scales(row) + block);
            }
        }
    }

    /* Multiplies the part that starts at group FIRST, and then the parts after it. */
    template <int FIRST, int GROUPS>
    DEVICE void multiply_from(const Words (&a)[BLOCK_STEPS], RowPair scales,
                              const InputGroup *input, BlockSums<GROUPS> &part,
                              float (&sums)[JOB_GROUPS][4]) const
    {
        constexpr int LEFT = GROUPS - FIRST;
        constexpr int SIZE = LEFT < part_groups(GROUPS) ? LEFT : part_groups(GROUPS);
        warpgroup_begin();
        warpgroup_multiply_e4m3<SIZE>(part, a[0], input + FIRST, 0);
#pragma unroll
        for (int step = 1; step < BLOCK_STEPS; step++)
            warpgroup_multiply_add_e4m3<SIZE>(part, a[step], input + FIRST, step);
        warpgroup_commit();
        warpgroup_wait<0>();
        settle_all(part);
#pragma unroll
        for (int group = 0; group < SIZE; group += 2) {
            FourFloats tokens = BLOCK_SCALED ? token_scales[(FIRST + group) / 2][lane_index() % 4]
                                             : FourFloats{{1, 1, 1, 1}};
#pragma unroll
            for (int i = 0; i < 2 && group + i < SIZE; i++)
                add_scaled(sums[FIRST + group + i], part[group + i], scales,
                           {tokens.value[2 * i], tokens.value[2 * i + 1]});
        }
        if constexpr (SIZE < LEFT)
            multiply_from<FIRST + SIZE, GROUPS>(a, scales, input, part, sums);
    }

    template <int GROUPS>
    DEVICE void multiply(int strip, const InputGroup *input, BlockSums<GROUPS> &part,
                         float (&sums)[JOB_GROUPS][4]) const
    {
        Words a[BLOCK_STEPS];
#pragma unroll
        for (int step = 0; step < BLOCK_STEPS; step++)
            a[step] = codes[strip][step][lane_index()];
#pragma unroll
        for (int i = 0; i < 4 * BLOCK_STEPS; i++)
            settle(a[i / 4].word[i % 4]);
        multiply_from<0, GROUPS>(a, fp8_scales<FORMAT>(block_scales + strip), input, part, sums);
    }
};
