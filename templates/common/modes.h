/* Values of the constants that choose between a template's behaviours. Plain C, for the passes. */
#ifndef MOEC_COMMON_MODES_H
#define MOEC_COMMON_MODES_H

/* Which input rows a matrix multiplies. */
enum {
    SOURCE_STEP_ROWS,
    SOURCE_HEAD_ROWS,
    SOURCE_EXPERT_TOKENS, /* An expert's pairs; the input has a row per token. */
    SOURCE_EXPERT_PAIRS,  /* An expert's pairs; the input has a row per pair. */
};

/* What becomes of the products; see epilogue.cuh. */
enum {
    EPILOGUE_FLOATS,
    EPILOGUE_QKV,
    EPILOGUE_SILU,
    EPILOGUE_CLAMPED_GLU,
    EPILOGUE_RESIDUAL,
    EPILOGUE_SUM,
    EPILOGUE_ROUNDED, /* See narrow_epilogue.cuh. */
    EPILOGUE_GELU,
    EPILOGUE_SQUARED_RELU,
};

/* What router logits make of the chosen experts; see top_k.cuh. */
enum {
    WEIGH_SOFTMAX_OF_CHOSEN,
    WEIGH_SOFTMAX_OF_ALL,
    WEIGH_SIGMOID,
    WEIGH_BY_RULE, /* Any other rule. It is slower, since it ranks scores and not logits. */
};

enum {
    SCORING_SOFTMAX,
    SCORING_SIGMOID,
    SCORING_ROOT_OF_SOFTPLUS,
};

enum {
    KEY_CHUNK = 16,          /* Keys in one tensor-core step of attention. */
    QUERY_TILE = 16,         /* Queries in one. */
    LATENT_KEYS = 32,        /* Keys that latent_tiles.cuh takes at once. */
    LATENT_PARTS = 4,        /* Its warps for each tile of queries. */
    MERGE_COLUMNS = 128,     /* Columns in a block of merge_latent.cu. */
    INDEX_WARPS = 8,         /* Warps of the kernels that score an indexer's entries. */
    SQUARES_GROUP = 16,      /* Columns behind each partial sum of a norm. */
    ROW_THREADS = 128,       /* Threads of the element-wise kernels, */
    THREAD_COLUMNS = 4,      /* each of which takes this many columns. */
    SCALE_LANES = 8,         /* Threads for each row in row_scales.cu. */
    ASSIGN_TOKENS = 64,      /* Tokens in a block of assign_slots.cu. */
    ROUTE_WARPS = 8,         /* Tokens in a block of route.cu. */
    FEW_EXPERT_ROWS = 4,     /* For more, gemm.cu has no registers to scale late. */
    HEAD_LANES = 16,         /* Threads for each head of up to 128 in head_part.cuh. */
    BLOCK_HEADS = 8,         /* Heads in a block of heads.cu. */
    SCAN_SLICE_BYTES = 32,   /* What sample_scan.cu leaves for each slice. */
    SCAN_VALUES = 64,        /* The columns of a state that a block of recur_scan.cu takes. */
    GATE_WARP_COLUMNS = 512, /* A warp of recur_gate.cu takes norms until it has so many columns. */
    EXPERT_TILE_BYTES = 16,
    PACKED_HEADER_BYTES = 16, /* See packed_rows.cuh. */
};

/* The depth of a block's ring of jobs in gemm_persistent.cu. A long job hides describing the next,
 * and the fewer a block draws ahead, the more evenly the blocks end. */
#define DESCRIBED_JOBS(tiles) ((tiles) >= 24 ? 2 : 3)

/* Gives the place of a sum of router_sums.cuh. Each slice of L2 does its additions one after
 * another, so runs of eight sums lie five lines apart, which spreads them over the slices. */
#define ROUTER_SUM_PLACE(index) ((index) / 8 * 80 + (index) % 8)

#define PACKED_ROW_BYTES(width, experts)                                                           \
    (((width)*2 + (width) / SQUARES_GROUP * 4 + (experts)*4 + 15) / 16 * 16)

#endif
