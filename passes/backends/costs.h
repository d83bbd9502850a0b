/* The fitted numbers of the CUDA backends' cost models.
 *
 * They were fitted on an H100 80GB HBM3, to the times that bench/backends.py measures for each
 * forced backend in each bucket, and they serve every card. A read share is a part of the target's
 * bandwidth, and a rate is a multiple of its BF16 rate through mma.sync. */
#ifndef MOEC_BACKENDS_COSTS_H
#define MOEC_BACKENDS_COSTS_H

typedef struct {
    double read_share;
    double rate;
} product_speed;

static const struct {
    double launch_microseconds;
    double read_share;
    /* L2 serves most of an expert that another pair reads too, so that costs only this part. */
    double repeat_share;
    /* Every block ranks its token's experts, which costs this much for each pair and choice. */
    double ranking_microseconds;
    /* Each token after the first brings another wave of blocks, which start by ranking. */
    double token_microseconds;
    /* A multiprocessor dequantises so many weights, and does so again for each pair. */
    double codes_per_microsecond;
} STREAM_COSTS = {
    .launch_microseconds = 7,
    .read_share = 0.97,
    .repeat_share = 0.4,
    .ranking_microseconds = 0.008,
    .token_microseconds = 4.2,
    .codes_per_microsecond = 52e3,
};

static const struct {
    double launch_microseconds;
    double few_tokens_launch_microseconds; /* Where one block routes them all. */
    product_speed mma;
    product_speed wgmma;
    /* The persistent kernel's warps take a stage at a time, so the fewer bytes a stage has, the
     * more slowly it reads. With 4 bits it has several tiles. */
    product_speed persistent_16_bits;
    product_speed persistent_8_bits;
    product_speed persistent_4_bits;
} GROUPED_COSTS = {
    .launch_microseconds = 14,
    .few_tokens_launch_microseconds = 11,
    .mma = {.read_share = 0.97, .rate = 0.53},
    .wgmma = {.read_share = 0.95, .rate = 0.72},
    .persistent_16_bits = {.read_share = 0.92, .rate = 1.02},
    .persistent_8_bits = {.read_share = 0.82, .rate = 1.02},
    .persistent_4_bits = {.read_share = 0.88, .rate = 1.1},
};

static const struct {
    double quantising_microseconds; /* For the two further launches. */
    /* These three multiply the grouped backend's rate. Hopper's mma.sync makes FP16 of FP8 first.
     * The other two are estimates, since they are for cards that have not been measured: NVFP4's
     * instruction has eight times BF16's rate, but L2 cannot feed that. */
    double fp8_gain_on_hopper;
    double fp8_gain;
    double nvfp4_gain;
    double wgmma_launch_microseconds;
    product_speed wgmma;
} NATIVE_COSTS = {
    .quantising_microseconds = 4,
    .fp8_gain_on_hopper = 0.7,
    .fp8_gain = 2,
    .nvfp4_gain = 4,
    .wgmma_launch_microseconds = 26,
    .wgmma = {.read_share = 0.92, .rate = 1.45},
};

#endif
