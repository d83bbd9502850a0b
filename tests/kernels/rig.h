/* A tiny graph, taken through the real passes, packer, NVRTC, plan and executor. Any failure of
 * those fails the test. */
#ifndef MOEC_TESTS_KERNELS_RIG_H
#define MOEC_TESTS_KERNELS_RIG_H

#include "runtime/executor/executor.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/weights.h"
#include "tests/passes/expected.h"
#include "tests/standin/device.h"

enum {
    RIG_SEQUENCE_PAGES = 16,
    /* With so few, small matrices get persistent kernels, whose blocks have several jobs each. */
    RIG_FEW_MULTIPROCESSORS = 2,
    RIG_BAIT_PAGE = 0, /* No sequence owns it; padded rows point at it. */
    RIG_PAGES = REFERENCE_MAX_SEQUENCES * RIG_SEQUENCE_PAGES + 1,
};

typedef struct {
    int vocabulary;
    int hidden;
    int intermediate;
    int heads;
    int kv_heads;
    int head_size;
    int experts;
    int top_k;
    int draws;   /* For each test of a distribution. */
    bool is_far; /* The pages and the expert in use lie where 32 bits do not reach. */
} model_shape;

/* Set by main.c before a group of tests runs. */
extern test_device device;
extern model_shape shape;
/* Of the feed-forward matrices. With the usual BF16, the experts are tested in MXFP4 too. */
extern weight_format chosen_format;

/* Its embedding holds a NaN. */
#define NAN_TOKEN 0

typedef struct {
    moec_module module;
    moec_target target;    /* The device's, which a test may change before the load. */
    const char *overrides; /* As for moec compile --tune. */
    bool no_fusion;
    sketch_wish sketch;
    ir_id residual; /* While the graph is being built. */
    ir_id normed;
    const ir_matrix *head;
    reference expected;
    plan_file *plan;
    executor *runner;
    uint64_t buffer_bytes[PLAN_BUFFER_CACHE + 16];
    int skipped_pages; /* Unused ones, between the bait page and the sequences' pages. */
    int positions[REFERENCE_MAX_SEQUENCES]; /* Of each sequence's next row. */
} test_rig;

/* The graph starts with an embedding and a norm. Each branch is added to the residual, which is
 * normed again. The head comes last. */
test_rig *rig_start(int vocabulary);
void rig_add_branch(test_rig *rig, ir_id branch);
void rig_add_head(test_rig *rig);

/* The shape's, or for a far one so many that the last expert's gate and up start past 4 GiB. */
int rig_experts(weight_format format);

void rig_load(test_rig *rig, bucket_list decode, bucket_list prefill, const char *moe_backend);
/* A cmocka teardown for a state that is a rig. */
int rig_close(void **state);

void rig_write(const test_rig *rig, uint32_t buffer, uint64_t offset, const void *data,
               size_t size);
/* Waits for everything so far. The caller frees the result. */
void *rig_read(const test_rig *rig, uint32_t buffer, uint64_t offset, size_t size);
/* Fills a buffer with what is NaN as a float and as bf16, and wild as an index. */
void rig_poison(const test_rig *rig, uint32_t buffer);
/* The smallest program of that kind that holds the rows, with its head if it decodes. */
const plan_program *rig_find(const test_rig *rig, plan_program_kind kind, int rows);
void rig_run(const test_rig *rig, const plan_program *program);

/* Not the NaN that arithmetic gives, so that writing one of those over it shows. */
#define RIG_POISON 0x7fc17fc1U

/* The groups of tests. Each returns how many failed. */
int test_dense(void);
int test_attention(void);
int test_experts(void);
int test_quantised(void);
int test_sampler(void);
int test_sketch(void);
int test_executor(void);
int test_graphs(void);

#endif
