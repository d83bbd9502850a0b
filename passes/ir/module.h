/* Everything that the passes know and decide, from the graph down to launches. */
#ifndef MOEC_IR_MODULE_H
#define MOEC_IR_MODULE_H

#include "passes/ir/ir.h"
#include "passes/ir/target.h"
#include "passes/ir/tuning.h"
#include "runtime/plan/split.h"

enum {
    MODULE_MAX_BUCKETS = 32, /* Of each kind. */
    MODULE_MAX_PREFILL_ROWS = 32768,
    LAUNCH_MAX_BINDINGS = 24,
};

typedef struct {
    int rows[MODULE_MAX_BUCKETS];
    int count; /* 0 asks for the usual buckets. */
} bucket_list;

typedef enum {
    SKETCH_IF_IT_WINS,
    SKETCH_ALWAYS,
} sketch_wish;

typedef struct {
    const moec_target *target;
    bucket_list decode_buckets; /* In any order, with repeats. */
    bucket_list prefill_buckets;
    const char *moe_backend; /* NULL: the cheapest for each layer and bucket. */
    int max_context;
    plan_split split;
    const char *dump_folder; /* It must exist. NULL for no dumps. */
    /* For tuning: "KERNEL.CONSTANT=VALUE,..." replaces constants that the passes would choose. */
    const char *overrides;
    const moec_tuning *tuning; /* It may be NULL. The overrides come on top of it. */
    sketch_wish sketch;
    bool keeps_16_bits; /* No activations are quantised, whatever the checkpoint asks. */
    bool no_fusion;     /* Every operation runs as its plain kernel. */
} module_options;

/* Says why a plan with these options cannot verify drafts, or gives NULL. */
const char *module_forbids_drafts(const module_options *options);

typedef enum {
    LAYOUT_FLOATS, /* A vector as f32, then zeros. One unit. */
    LAYOUT_CPU,    /* See runtime/cpu/. */
    LAYOUT_STRIPS, /* See templates/weights/strip.cuh. A unit is a strip. */
    LAYOUT_TABLE,  /* A unit is a row: its BF16 values, or its E4M3 codes and then an f32 scale. */
} weight_layout;

/* How the rows of several matrices become the rows of one. */
typedef enum {
    ORDER_PLAIN,   /* Each matrix starts a strip. */
    ORDER_GATE_UP, /* A strip holds 8 rows of the first matrix, then the same 8 of the second. */
    /* Of q, k and v, a strip holds 8 rows of a head, then those head_size / 2 further on. A fourth
     * matrix follows in the plain order. */
    ORDER_ROTARY,
} row_order;

/* `experts` runs of `units` equal units, starting at `offset` in the weights. Stored weights lie
 * in the order of module.weights, with zeros between them. */
typedef struct stored_weight {
    weight_layout layout;
    row_order order;
    int head_size;
    const ir_matrix *matrices[IR_MAX_MATRICES];
    /* A shared expert's own `matrices`. Cut to the others' size, they are the last experts. */
    const ir_matrix *shared[2];
    const ir_vector *vector;
    int experts;
    uint64_t units;
    uint64_t unit_bytes;
    uint64_t offset;
    bool native_fp4; /* NVFP4 is in the order of the target's own instruction. */
} stored_weight;

typedef enum {
    OPERAND_NONE, /* A null pointer. */
    OPERAND_BUFFER,
    OPERAND_TEMPORARY, /* pass_assign_memory turns these into places in the scratch buffer. */
} operand_kind;

typedef struct {
    operand_kind kind;
    uint32_t index;
    uint64_t offset;
} operand;

typedef enum {
    ACCESS_READS,
    ACCESS_READS_EARLY, /* Before the kernel has waited for the previous launch. */
    ACCESS_WRITES,
} operand_access;

typedef struct {
    uint32_t argument_offset;
    operand place;
    operand_access access;
} launch_binding;

typedef struct {
    uint32_t kernel;
    uint32_t grid[3];
    uint32_t most_blocks; /* As in plan_launch. */
    plan_launch_kind kind;
    plan_dependency dependency;
    plan_use use;
    bool hands_over_early; /* Its kernel lets the next one start before it waits for its inputs. */
    bool runs_beside_previous; /* Its kernel writes results before the previous launch has ended. */
    uint32_t most_keys;
    uint32_t clock;
    plan_traffic traffic;
    tuning_site site; /* That of the operation which it is a part of. */
    uint32_t argument_bytes;
    unsigned char arguments[PLAN_MAX_ARGUMENT_BYTES];
    uint32_t binding_count;
    launch_binding bindings[LAUNCH_MAX_BINDINGS];
} module_launch;

typedef struct {
    const char *name;
    uint64_t bytes;
    uint64_t offset;
    int first_launch;
    int last_launch;
    bool is_exchanged; /* It lies in the buffer for exchanges, and not in the scratch. */
} module_temporary;

typedef struct {
    plan_program_kind kind;
    int rows;
    int function; /* The index of the graph's function that it runs. The probe has none. */
    int bucket;   /* Its index among the module's programs, or for a check that of its body. */
    LIST(module_launch) launches;
    LIST(module_temporary) temporaries;
    uint64_t scratch_bytes;
    uint32_t activation_bits;                /* As in plan_check. */
    const struct moe_backend *draft_backend; /* For the experts of a draft model. */
} module_program;

/* Whether each of its rows is a sequence of its own. */
static inline bool kind_decodes(plan_program_kind kind)
{
    return kind == PLAN_PROGRAM_DECODE || kind == PLAN_PROGRAM_DRAFT ||
           kind == PLAN_PROGRAM_FOLLOW_DECODE;
}

static inline bool program_is_body(const module_program *program)
{
    return program->kind == PLAN_PROGRAM_DECODE || program->kind == PLAN_PROGRAM_PREFILL;
}

typedef struct {
    const char *name;
    const char *symbol;
    const char *source; /* Constants and an #include; NULL for a CPU kernel. */
    /* From compile_kernels. */
    moec_bytes cubin;
    uint32_t threads;
    uint32_t shared_bytes;
    uint32_t registers;
    uint32_t spill_bytes;
    uint32_t serialisation; /* The number of the assembler's reason to serialise wgmma, or 0. */
} module_kernel;

enum {
    MODULE_MAX_BACKENDS = 16
};

typedef struct {
    int layer;
    plan_program_kind phase;
    int tokens;
    const struct moe_backend *backend;
    const char *rejected[MODULE_MAX_BACKENDS]; /* Why not each other entry of moe_backends. */
} moe_choice;

/* Start from {0}, set `options` and build `graph`. */
typedef struct moec_module {
    module_options options;
    ir_graph graph;
    LIST(module_program) programs; /* Sorted by kind, then by rows. */
    LIST(module_program) checks;   /* One for each body, if the graph has a check. */
    LIST(moe_choice) choices;      /* For each MoE layer, one for each body. */
    LIST(stored_weight *) weights;
    uint64_t weight_bytes;
    LIST(plan_movable) movables;
    LIST(plan_buffer) buffers;
    LIST(module_kernel) kernels;
    /* The passes fill in vocabulary, layers, experts and cache kinds, and leave the rest. */
    plan_model model;
    bool verifies_drafts;
    plan_drafting drafting; /* The passes leave its two strings. */
    /* With several ranks, compiling makes this the first one's module, and adds one for each
     * further part of the plan. */
    uint32_t rank;
    plan_share share;
    struct moec_module *next;
} moec_module;

void module_free(moec_module *module);

static inline const ir_function *program_function(const moec_module *module,
                                                  const module_program *program)
{
    return &module->graph.functions[program->function];
}

static inline bool module_has_sketch(const moec_module *module)
{
    return module->buffers.items[module->buffers.count - 1].role == PLAN_BUFFER_SKETCH;
}

/* Whether a program's rows may be chains with drafts. */
static inline bool program_has_chains(const moec_module *module, const module_program *program)
{
    return module->verifies_drafts && program->rows > 1 && kind_decodes(program->kind) &&
           program->kind != PLAN_PROGRAM_DRAFT;
}

/* Adds a program in its place in the order. */
MOEC_MUST_USE moec_status module_add_program(moec_module *module, module_program program,
                                             moec_error *err);
/* The bodies are the first programs. */
size_t module_body_count(const moec_module *module);
/* The choice for an IR_EXPERTS in a body or a check. */
moe_choice *module_choice(const moec_module *module, const module_program *program,
                          const ir_op *experts);

/* Gives an empty tuning an entry for each site of each body and head, and one without a site for
 * each of those. It goes by the operations, because only in some variants may one have a launch. */
MOEC_MUST_USE moec_status module_list_sites(const moec_module *module, moec_tuning *out_tuning,
                                            moec_error *err);

/* Of this module and those after it. */
uint64_t module_total_weight_bytes(const moec_module *module);

#endif
