/* The .plan file. Every number is little-endian.
 *
 *   offset           size            meaning
 *   0                4096            plan_header
 *   4096             weight_bytes    weights, in the order that kernels read them
 *   4096 + weights   metadata_bytes  section_count plan_section records, then the sections
 *
 * A plan for several ranks is a run of such parts, each a whole plan of what one rank runs. Only
 * the first has the tokenizer, the chat template and the choices.
 *
 * Every byte is under one XXH3-64 checksum: the header's own, the metadata's (in the header), or
 * that of an extent of the weights (in the metadata).
 *
 * How it grows, without a new version:
 * - A reader skips a section that it does not know, unless the section is marked required.
 * - A record may gain fields at its end whose zero means "as before". A reader takes the record
 *   size from the section, and fills what an older record lacks with zeros. It refuses a newer
 *   record unless the fields that it does not know are zero.
 * - Enumerations gain values. A reader refuses one that it does not know.
 * Anything else, a change to step.h or to a CPU kernel's arguments included, raises PLAN_VERSION
 * and keeps the code that reads the older one. */
#ifndef MOEC_PLAN_FORMAT_H
#define MOEC_PLAN_FORMAT_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/plan/chains.h"
#include "runtime/plan/state_places.h"

#define PLAN_MAGIC "MOECPLAN"

enum {
    PLAN_VERSION = 1,
    PLAN_HEADER_BYTES = 4096,
    PLAN_MAX_EXTENT_BYTES = 8 << 20,
    PLAN_MAX_ARGUMENT_BYTES = 512,
    PLAN_MAX_STOP_TOKENS = 16,
    PLAN_MAX_ANSWER_TOKENS = 1024,
    PLAN_SECTION_ALIGNMENT = 16,
    PLAN_BUFFER_ALIGNMENT = 256,
    PLAN_MAX_RANKS = 256,
    PLAN_MAX_STAGES = 16,
};

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t section_count;
    uint64_t weight_bytes;
    uint64_t metadata_bytes;
    uint64_t metadata_checksum;
    char target[16];        /* "cpu" or "sm_90", padded with NULs. */
    uint32_t capability;    /* 90 for sm_90; 0 for the CPU. */
    uint32_t oldest_driver; /* As cuDriverGetVersion counts: 13000 is CUDA 13.0. */
    uint64_t later_bytes;   /* This is the size of all the parts after this one. */
    uint64_t next_checksum; /* The next part's header_checksum, so the first's covers them all. */
    uint8_t reserved[PLAN_HEADER_BYTES - 88];
    uint64_t header_checksum; /* It covers all the bytes before it. */
} plan_header;

static inline uint64_t plan_part_bytes(const plan_header *header)
{
    return PLAN_HEADER_BYTES + header->weight_bytes + header->metadata_bytes;
}

typedef enum {
    PLAN_SECTION_MODEL,       /* One plan_model. */
    PLAN_SECTION_STRINGS,     /* NUL-terminated; a plan_string is an offset in here. */
    PLAN_SECTION_EXTENTS,     /* plan_extent */
    PLAN_SECTION_BUFFERS,     /* plan_buffer */
    PLAN_SECTION_KERNELS,     /* plan_kernel */
    PLAN_SECTION_CUBINS,      /* Bytes. */
    PLAN_SECTION_PROGRAMS,    /* plan_program */
    PLAN_SECTION_LAUNCHES,    /* plan_launch */
    PLAN_SECTION_ARGUMENTS,   /* Bytes. */
    PLAN_SECTION_RELOCATIONS, /* plan_relocation */
    PLAN_SECTION_TOKENIZER,   /* Tables; absent in a plan that takes ids only. */
    PLAN_SECTION_CHAT,        /* JSON; absent without a chat template. */
    PLAN_SECTION_CHOICES,     /* JSON: what the compiler chose and why. Only for people. */
    PLAN_SECTION_ANSWERS,     /* Bytes: plan_answers and what follows it. Optional. */
    PLAN_SECTION_CHECKS,      /* plan_check; present with the answers. */
    PLAN_SECTION_SPLIT,       /* One plan_split. This and the next are absent with one rank. */
    PLAN_SECTION_SHARE,       /* One plan_share. */
    PLAN_SECTION_DRAFTING,    /* One plan_drafting, in a plan that can verify drafts. */
    PLAN_SECTION_MOVABLES,    /* plan_movable, in the order of their offsets. */
    PLAN_SECTION_KINDS,
} plan_section_kind;

enum {
    PLAN_SECTION_REQUIRED = 1
};

typedef struct {
    uint32_t kind;
    uint32_t flags;
    uint64_t offset; /* From the start of the metadata. */
    uint64_t count;
    uint64_t record_bytes; /* 1 for bytes and text. */
} plan_section;

typedef uint32_t plan_string;

/* Layers that keep the same positions share one kind, and so one page table and page numbering. */
typedef struct {
    uint32_t window; /* Keys that a row sees, its own included; 0 for all. */
    uint32_t reserved;
} plan_cache_kind;

enum {
    PLAN_WEIGHTS_REAL,
    PLAN_WEIGHTS_RANDOM,
    /* They are random, and tokens with neighbouring ids route as those of a real text do. */
    PLAN_WEIGHTS_DRIFTING,
};

typedef struct {
    plan_string name;
    plan_string family;      /* Only for people. */
    uint32_t random_weights; /* One of the three above. */
    uint32_t layers;
    uint32_t vocabulary;
    uint32_t max_context;
    uint32_t moe_layers;
    uint32_t experts;
    uint32_t experts_per_token;
    uint32_t cache_kind_count;
    plan_cache_kind cache_kinds[STEP_MAX_CACHE_KINDS];
    uint32_t stop_token_count;
    int32_t stop_tokens[PLAN_MAX_STOP_TOKENS];
    /* The checkpoint's sampling defaults, as in step_slot. */
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    float repetition_penalty;
} plan_model;

typedef enum {
    PLAN_AXIS_TENSOR,  /* Ranks that each have a share of every matrix. */
    PLAN_AXIS_REPLICA, /* Ranks that run different sequences. */
    PLAN_AXIS_STAGE,   /* Ranks that have different layers. */
    PLAN_AXES,
} plan_axis;

/* How a model is spread over ranks. See split.h. */
typedef struct {
    uint32_t sizes[PLAN_AXES];
    uint32_t spreads_experts; /* A stage's ranks each have some experts, and those whole. */
} plan_split;

/* What one part has of the model. Its plan_model describes the whole. */
typedef struct {
    uint32_t first_layer;
    uint32_t layers;
    uint32_t first_moe_layer;
    uint32_t moe_layers;
    uint32_t first_expert;
    uint32_t experts;
} plan_share;

typedef struct {
    plan_string name;           /* Of the draft model. These two are empty without one, */
    plan_string sources;        /* and only for people. */
    uint64_t first_weight_byte; /* The weights from here on are the draft model's alone. */
    /* The compiler's estimates, by which the length of chains is chosen. */
    float seconds_per_launch;
    float seconds_per_byte;
    float seconds_per_row; /* For the products of a body and a head. */
    uint32_t reserved;
} plan_drafting;

typedef enum {
    PLAN_MOVABLE_UP, /* Each expert's gate and up. */
    PLAN_MOVABLE_DOWN,
    PLAN_MOVABLE_TABLE, /* Kernels only look up rows of it. It is one piece. */
    PLAN_MOVABLE_KINDS,
} plan_movable_kind;

/* Weights that a load may keep in the host's memory: `count` equal pieces from `offset` on. */
typedef struct {
    uint64_t offset;
    uint64_t bytes_each;
    uint32_t kind;
    uint32_t layer; /* It counts this part's MoE layers. */
    uint32_t count;
    uint32_t shared; /* So many further experts follow, which always stay on the card. */
} plan_movable;

/* Extents follow one another and cover the weights. */
typedef struct {
    uint64_t bytes;
    uint64_t checksum;
} plan_extent;

/* Buffers 0 to PLAN_BUFFER_CACHE - 1 have these roles, in this order. */
typedef enum {
    PLAN_BUFFER_WEIGHTS,
    PLAN_BUFFER_SCRATCH,      /* As large as the largest scratch_bytes of a program in use. */
    PLAN_BUFFER_STEP,         /* step_header, then step_row [rows]. */
    PLAN_BUFFER_PAGE_TABLES,  /* i32 entries; the runtime decides how many. */
    PLAN_BUFFER_SLOTS,        /* step_slot [slots] */
    PLAN_BUFFER_TOKEN_STATES, /* u32 [slots, vocabulary] */
    PLAN_BUFFER_LOGITS,       /* f32 [head rows, vocabulary] */
    PLAN_BUFFER_RESULTS,      /* step_result [head rows] */
    PLAN_BUFFER_ROUTING,      /* i32 [rows, moe_layers, experts_per_token]: the chosen experts. */
    PLAN_BUFFER_CLOCKS,       /* u64 nanoseconds; see plan_launch.clock. */
    PLAN_BUFFER_COUNTERS,     /* Zeroed at load; every launch leaves it zero. */
    PLAN_BUFFER_MASKS,        /* step_masks, then u32 [head rows, mask words]. */
    PLAN_BUFFER_CACHE,        /* One layer's keys and values. Any number of these. */
    PLAN_BUFFER_CARRIED,      /* What a body leaves for the head. Any number of these. */
    PLAN_BUFFER_STATE_PLACES, /* state_places [head rows], if any part has the next role. */
    PLAN_BUFFER_STATES,       /* One layer's recurrent states. Any number of these. */
    /* The sketch of the head, as the last buffer. It starts with a u32: the number of parts of the
     * true head that the last sketched head read. */
    PLAN_BUFFER_SKETCH,
    PLAN_BUFFER_CHAINS,        /* step_chains. At most one. */
    PLAN_BUFFER_DRAFT_UPDATES, /* What drafted rows would do to one layer's recurrent states. */
    PLAN_BUFFER_HIDDEN_STATES, /* Those from which a draft model goes on. */
    /* See expert_cache.h. It is empty, and its address null, unless experts lie on the host. */
    PLAN_BUFFER_EXPERT_CACHE,
    /* What small collectives read and write, at the same offsets on all ranks of a stage. At most
     * one. */
    PLAN_BUFFER_EXCHANGE,
    PLAN_BUFFER_ROLES,
} plan_buffer_role;

/* The index of the buffer of state places, which follows those that every plan has. */
enum {
    PLAN_STATE_PLACES_INDEX = PLAN_BUFFER_CACHE
};

/* The number, known at load, that a buffer grows with. */
typedef enum {
    PLAN_SCALE_NONE,
    PLAN_SCALE_ROWS,      /* It grows with the rows of the largest body in use. */
    PLAN_SCALE_HEAD_ROWS, /* It grows with the rows of the largest head in use. */
    PLAN_SCALE_SLOTS,
    PLAN_SCALE_PAGES,      /* It grows with the pages of `cache_kind`. */
    PLAN_SCALE_STATES,     /* It grows with the slots and the prefix cache's copies. */
    PLAN_SCALE_SKETCHES,   /* This is 1 if the load has room for the sketch, and otherwise 0. */
    PLAN_SCALE_CHAIN_ROWS, /* It grows with the rows of the largest body that verifies drafts. */
    PLAN_SCALE_EXPERT_SLOTS,
    PLAN_SCALES,
} plan_scale;

typedef struct {
    uint32_t role;
    uint32_t scale;
    uint32_t cache_kind;
    uint32_t is_of_draft; /* It is empty unless the draft model is in use. */
    uint64_t fixed_bytes;
    uint64_t bytes_each;
} plan_buffer;

/* A CUDA kernel takes one argument struct by value. A CPU kernel is only a name. */
typedef struct {
    plan_string name;   /* Says what it does in this plan, as "matvec_qkv". */
    plan_string symbol; /* The entry point in the cubin, or the CPU kernel's name. */
    uint64_t cubin_offset;
    uint64_t cubin_bytes;
    uint32_t threads;
    uint32_t shared_bytes; /* All of it is dynamic. */
    uint32_t registers;
    uint32_t spill_bytes;
} plan_kernel;

typedef enum {
    PLAN_PROGRAM_DECODE,  /* A body for at most `rows` sequences of one row each; see chains.h. */
    PLAN_PROGRAM_PREFILL, /* A body for at most `rows` rows of any sequences. */
    PLAN_PROGRAM_HEAD,    /* Logits and sampling. Each decode body has a head of its size. */
    PLAN_PROGRAM_PROBE,   /* Only reads weights, to measure bandwidth. At most one. */
    /* It may stand in for the head of its size where only the sampled tokens are wanted, and each
     * row is greedy, has a top-k or has no filter. Its logits are not all exact. */
    PLAN_PROGRAM_SKETCHED_HEAD,
    PLAN_PROGRAM_MAKE_SKETCH,  /* It runs once, before any sketched head. At most one. */
    PLAN_PROGRAM_PLACE_CHAINS, /* It makes a step from the chains. At most one. */
    /* It follows the head of its size. It judges the drafts, and commits those that stand. */
    PLAN_PROGRAM_ACCEPT,
    /* One run of the draft model, for at most `rows` chains. It uses the step buffer itself. */
    PLAN_PROGRAM_DRAFT,
    /* Each comes between the body of its size and a head, and shows the draft model those rows. */
    PLAN_PROGRAM_FOLLOW_DECODE,
    PLAN_PROGRAM_FOLLOW_PREFILL,
    PLAN_PROGRAM_KINDS,
} plan_program_kind;

static inline bool plan_is_head(uint32_t kind)
{
    return kind == PLAN_PROGRAM_HEAD || kind == PLAN_PROGRAM_SKETCHED_HEAD;
}

/* A step may end with such a program, so its last launch also records when it ended. */
static inline bool plan_records_its_end(uint32_t kind)
{
    return plan_is_head(kind) || kind == PLAN_PROGRAM_ACCEPT;
}

static inline bool plan_runs_draft_model(uint32_t kind)
{
    return kind == PLAN_PROGRAM_DRAFT || kind == PLAN_PROGRAM_FOLLOW_DECODE ||
           kind == PLAN_PROGRAM_FOLLOW_PREFILL;
}

/* Sorted by kind, then by rows. */
typedef struct {
    uint32_t kind;
    uint32_t rows;
    uint32_t first_launch;
    uint32_t launch_count;
    uint64_t scratch_bytes;
} plan_program;

typedef enum {
    PLAN_LAUNCH_KERNEL,
    /* The others take a plan_collective as their arguments, and have no kernel. */
    PLAN_LAUNCH_ALL_REDUCE,
    PLAN_LAUNCH_ALL_GATHER,
    PLAN_LAUNCH_REDUCE_SCATTER,
    PLAN_LAUNCH_SEND,    /* It sends to the next rank on the axis. */
    PLAN_LAUNCH_RECEIVE, /* It receives from the rank before. */
    PLAN_LAUNCH_KINDS,
} plan_launch_kind;

/* It runs among the ranks that differ only along `axis`. Reductions are FP32 sums. */
typedef struct {
    uint64_t source; /* These two are relocated. */
    uint64_t destination;
    uint64_t floats; /* This counts one rank's share. */
    uint32_t axis;
    uint32_t reserved;
} plan_collective;

typedef enum {
    PLAN_AFTER_PREVIOUS,    /* Starts when the launch before it has ended. */
    PLAN_OVERLAPS_PREVIOUS, /* Programmatic dependent launch: the kernel itself waits. */
    PLAN_DEPENDENCIES,
} plan_dependency;

typedef enum {
    PLAN_USE_ALWAYS,
    PLAN_USE_WITH_CACHE, /* It is left out unless experts lie on the host. */
    /* So is this, which also runs beside the launches after it. It ends before the next of the use
     * above, and before its program does. */
    PLAN_USE_BESIDE,
    PLAN_USES,
} plan_use;

/* The bytes that a launch must read: `weight_bytes`, and `expert_bytes` for each distinct expert
 * chosen in `moe_layer`, and `cache_bytes` for each key that it sees in `cache_kind`. It also reads
 * or writes `state_bytes` for each sequence, and reads `refined_bytes` for each part that the
 * sketch buffer counts. */
typedef struct {
    uint64_t weight_bytes;
    uint64_t expert_bytes;
    uint32_t moe_layer;
    uint32_t cache_bytes;
    uint32_t cache_kind;
    uint32_t chunked; /* The kind's window does not slide: it starts at a multiple of its size. */
    uint64_t state_bytes;
    uint64_t refined_bytes;
} plan_traffic;

typedef struct {
    uint32_t kind;
    uint32_t rank; /* A value of 0 means the rank whose part this is. */
    uint32_t dependency;
    uint32_t kernel;
    uint32_t grid[3];
    uint32_t cluster_size; /* 1 without clusters. */
    uint32_t argument_offset;
    uint32_t argument_bytes;
    uint32_t first_relocation;
    uint32_t relocation_count;
    /* The entry of the clock buffer that gets the time at which this launch's inputs were ready.
     * With plan_records_its_end, the last launch writes that to the entry after its own. */
    uint32_t clock;
    /* Unless it is 0, the kernel is persistent: in place of grid[0], it gets a block for each of
     * the device's multiprocessors, up to this many. */
    uint32_t most_blocks;
    plan_traffic traffic;
    uint32_t use;
    uint32_t most_keys; /* Unless it is 0, a row reads at most so many of the keys that it sees. */
} plan_launch;

typedef enum {
    PLAN_RELOCATION_ADDRESS, /* Eight bytes: the address of `buffer`, plus `offset`. */
    PLAN_RELOCATION_KINDS,
} plan_relocation_kind;

typedef struct {
    uint32_t kind;
    uint32_t argument_offset; /* Within the launch's arguments. */
    uint32_t buffer;
    uint32_t reserved;
    uint64_t offset;
} plan_relocation;

/* What the compiler's CPU kernels made of one sequence, in the first layers and then the head.
 * After this record come
 *   i32 [tokens]                                  the sequence
 *   i32 [tokens, moe_layers, experts_per_token]   the experts that each position chose
 *   f32 [tokens, logits]                          each position's first logits */
typedef struct {
    uint32_t tokens;
    uint32_t layers;
    uint32_t moe_layers;
    uint32_t logits;
} plan_answers;

/* A body cut short: it stops after plan_answers.layers, and leaves a norm of the residual to the
 * head. Check i has the kind, the rows and the kernels of program i. */
typedef struct {
    plan_program program;
    plan_string backends; /* Only for people: the MoE backends that it runs, or "". */
    /* These are the bits of the narrowest activations that it quantises, or 0 if it quantises
     * none. */
    uint32_t activation_bits;
} plan_check;

_Static_assert(sizeof(plan_header) == PLAN_HEADER_BYTES, "the header fills one page");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are used as they are stored");

#endif
