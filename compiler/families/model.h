/* From a checkpoint to the IR of its model. */
#ifndef MOEC_FAMILIES_MODEL_H
#define MOEC_FAMILIES_MODEL_H

#include "compiler/checkpoint/checkpoint.h"
#include "passes/ir/ir.h"

typedef struct {
    const char *family;
    int vocabulary;
    int max_context;
    /* These two are NULL without a draft model, and otherwise live as long as the graph. */
    const char *draft_name;
    const char *draft_sources; /* What feeds it, in words. */
} model_facts;

typedef enum {
    DRAFT_WISH_NONE,
    DRAFT_WISH_ANY_MTP, /* The checkpoint's own head, if it has a whole one. */
    DRAFT_WISH_MTP,
    DRAFT_WISH_EAGLE,
} draft_wish;

typedef struct {
    draft_wish wish;
    const char *obstacle; /* Why the plan can have no draft model, or NULL. */
    const char *target_name;
    /* These three are EAGLE's. */
    const char *name;
    const char *folder;
    checkpoint *weights;
} draft_request;

/* What the user gives up of the checkpoint's precision: --quantise and --kv. */
typedef struct {
    int dense_bits; /* Each of these two is 8, 4, or 0 to keep what the checkpoint has. */
    int expert_bits;
    bool fp8_cache;
} precision_wishes;

typedef struct {
    const char *folder;     /* Holds config.json. */
    checkpoint *weights;    /* Must outlive the graph. */
    int layers;             /* Only the first so many; 0 for all. */
    bool has_tensor_shares; /* The plan is for --tp, which changes how some formats are kept. */
    precision_wishes precision;
    draft_request draft;
} model_request;

/* Appends a line to `out_notices` for each thing that the user should know. */
MOEC_MUST_USE moec_status model_build(const model_request *request, ir_graph *graph,
                                      model_facts *out_facts, moec_bytes *out_notices,
                                      moec_error *err);

#endif
