/* The constants of the tilings that come from measurement, not from the kernels' structure.
 *
 * All were fitted on one H100 80GB HBM3, to the times of whole kernels with different tiles, and
 * every target uses them. So they are not the hardware's peak rates: each also absorbs whatever its
 * model leaves out. They decide only speed. To refit one, time the candidates with bench/tune.py,
 * which sets kernels' constants through --tune. tests/passes/launches/ then shows what has changed.
 *
 * A clock is one cycle of a multiprocessor, and a rate is for one multiprocessor. "Codes" are
 * weights of 4 or 8 bits. */
#ifndef MOEC_TILING_FITTED_H
#define MOEC_TILING_FITTED_H

/* The cost of one tile of columns in gemm.cu, for dense layers. The cost of dequantising was
 * fitted on the decode of Qwen3-32B-AWQ. */

static const double L2_BYTES_PER_CLOCK = 28;
/* These two multiply one tile of a strip by one group of tokens. */
static const double WGMMA_CLOCKS = 4.4;
static const double MMA_SYNC_CLOCKS = 11;
/* One warp dequantises one tile of a strip in this time. */
static const double DEQUANTISE_CLOCKS = 20;
/* With fewer than two warps on a scheduler, nothing hides the latency of a warp's loads, and
 * mma.sync is this much slower. */
static const double LONE_WARP_SLOWDOWN = 2;
/* Copies and products overlap badly. This part of the shorter one adds to the longer. */
static const double UNOVERLAPPED_PART = 0.7;
/* A candidate beats an earlier, larger one only if it costs less than this part of it. */
static const double CLEAR_WIN = 0.97;

/* The cost of split-K in gemm.cu. It was fitted on layers of Qwen3-32B-AWQ, at 32 to 128
 * sequences. */

static const double DRAM_BYTES_PER_CLOCK = 13;
/* Splits need a launch of combine.cu, and their partial sums are written and read again. */
static const double COMBINE_LAUNCH_CLOCKS = 7000;
static const double PARTIAL_SUM_BYTES_PER_CLOCK = 8;

enum {
    MOST_SPLITS = 8,
    FEWEST_TILES_IN_SPLIT = 8,
    /* With fewer tokens, BF16 weights are most of what a block reads, and splits gain nothing. */
    FEWEST_TOKENS_TO_SPLIT_BF16 = 256,
    /* Split-K beats gemm_persistent.cu up to this many tokens, and while a multiprocessor has less
     * work than this, counted as strips times tokens. */
    MOST_TOKENS_TO_SPLIT = 512,
    MOST_WORK_TO_SPLIT = 1200,
};

/* The shapes of gemm.cu's blocks for dense layers. They come from searches over tile constants. */
enum {
    /* A multiprocessor should hold this many warps: few if each thread has many accumulators, and
     * many if it has few and spends its time dequantising. */
    RESIDENT_HEAVY_WARPS = 8,
    RESIDENT_USUAL_WARPS = 12,
    RESIDENT_LIGHT_WARPS = 20,
    MOST_LIGHT_ACCUMULATORS = 8,
    MOST_USUAL_ACCUMULATORS = 32,
    MOST_GEMM_K_WARPS = 9,
    DENSE_STAGES = 6,
    /* Up to this many tokens, it pays to let one block dequantise while another multiplies. */
    MOST_TOKENS_FOR_ALTERNATING_BLOCKS = 64,
};

/* gemm.cu for experts of 4-bit codes in a step of a few rows. These were fitted on gpt-oss. */
enum {
    LONG_STAGE_TILES = 9,
    LONG_STAGE_ROW_WARPS = 4,
    LONG_STAGE_K_WARPS = 3,
    LONG_STAGES = 3,
    LONG_STAGE_BLOCKS = 2,
};

/* gemm_persistent.cu. These were fitted on the prefill of gpt-oss and Llama-3.1-8B. */
enum {
    /* Fetching a job's weights takes as long as multiplying this many groups of tokens. */
    JOB_OVERHEAD_GROUPS = 11,
    /* It beats gemm.cu from this many tokens on, if each multiprocessor also has this much work,
     * counted as strips times tokens. */
    FEWEST_PERSISTENT_TOKENS = 256,
    LEAST_PERSISTENT_WORK = 600,
    /* See BAND in jobs.cuh. */
    BAND_TILES = 12,
    /* Experts of 4-bit codes get three warpgroups while a busy one has at most so many tokens. */
    MOST_TOKENS_FOR_TALL_JOBS = 128,
    /* A narrow job has so many tiles in a stage, with two warpgroups and with three. */
    NARROW_STAGE_TILES = 4,
    TALL_STAGE_TILES = 3,
    /* Narrow jobs beat gemm.cu for a dense matrix of 4-bit codes from this many tokens on, if each
     * multiprocessor has so many tiles of strips. That was fitted on Qwen3-32B-AWQ. */
    FEWEST_NARROW_TOKENS = 33,
    LEAST_NARROW_TILES = 300,
};

/* Joining the pieces of a job that is cut takes as long as multiplying so many of its tiles. */
static const double CUT_TILES = 8;

/* The streaming kernels. These come from searches over tile constants at one sequence, for codes
 * on Qwen3-32B-AWQ and Qwen3-30B-A3B-NVFP4. */

/* While rings first fill, they keep on their way what DRAM delivers in so long. They yield to a
 * kernel that is bound by latency, and share the bandwidth with one that streams weights. */
static const double YIELDING_MICROSECONDS = 1;
static const double SHARING_MICROSECONDS = 2;

/* A matrix of codes is small if it fits into this part of all multiprocessors' shared memory. */
static const double SMALL_MATRIX_PART = 0.4;

enum {
    /* A matrix is large from this many strips for each multiprocessor on. That then holds
     * RESIDENT_STRIPS of them at a time. */
    LARGE_MATRIX_STRIPS = 8,
    RESIDENT_STRIPS = 10,
    /* A warp's split of a strip is long from this many runs on. */
    LONG_SPLIT_RUNS = 8,
    MOST_EXPERT_ROW_WARPS = 6,
    TALL_BF16_WARPS = 16,
    LEAST_EARLY_CODE_BYTES = 6 << 20, /* See handover.c. */

    /* The rings of all blocks on a multiprocessor take these percentages of its shared memory. The
     * rest is for the next kernel, which PDL starts beside this one. */
    BF16_RING_PERCENT = 66,
    TALL_BF16_RING_PERCENT = 56,
    LONE_SMALL_RING_PERCENT = 40,
    SMALL_RING_PERCENT = 20,
    MEDIUM_RING_PERCENT = 40,
    LONG_MEDIUM_RING_PERCENT = 70,
    LARGE_RING_PERCENT = 80,
    EXPERTS_UP_RING_PERCENT = 85,
    EXPERTS_DOWN_RING_PERCENT = 57,

    /* These limit a thread's registers. Each is low, to leave room for the next kernel, but high
     * enough that the real models' kernels do not spill. */
    MATVEC_REGISTERS = 80,
    MANY_K_WARPS_REGISTERS = 96,
    CODED_EXPERTS_REGISTERS = 64,
    MXFP4_EXPERTS_UP_REGISTERS = 56,
    LONG_EXPERTS_DOWN_REGISTERS = 128,
};

/* INT8 matrices for one token that fit in shared memory. They were fitted on gpt-oss's attention.
 */
enum {
    RESIDENT_INT8_RING_PERCENT = 55,
    MOST_RESIDENT_INT8_STAGES = 8,
    /* With more than two blocks on a multiprocessor, these leave room for attention's. */
    CROWDED_INT8_REGISTERS = 56,
    CROWDED_INT8_K_WARPS = 5,
    CROWDED_INT8_RUN_TILES = 3,
};

/* DRAM would be idle while a few rows are routed, so route.cu asks L2 for what it delivers in this
 * time. It was fitted on gpt-oss. */
static const double ROUTE_PREFETCH_MICROSECONDS = 1.3;

#endif
