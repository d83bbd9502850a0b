/* What each rank of a plan holds and sends. */
#include <inttypes.h>

#include "compiler/cli/inspect.h"
#include "runtime/base/units.h"
#include "runtime/executor/sizing.h"
#include "runtime/plan/split.h"

typedef struct {
    const plan_file *part;
    uint64_t scratch_bytes; /* With every bucket in use. */
    uint64_t cache_bytes_per_token;
} rank_facts;

static rank_facts facts_of(const plan_file *plan, uint32_t rank)
{
    rank_facts facts = {plan_part_of(plan, rank)};
    facts.cache_bytes_per_token = sizing_bytes_per_token(facts.part, &(engine_sizes){0});
    for (size_t i = 0; i < facts.part->program_count; i++)
        if (facts.part->programs[i].scratch_bytes > facts.scratch_bytes)
            facts.scratch_bytes = facts.part->programs[i].scratch_bytes;
    return facts;
}

/* As a ring sends them, which is the least that a reduction can. */
static uint64_t launch_sends(const plan_file *part, const plan_launch *launch)
{
    if (launch->kind == PLAN_LAUNCH_KERNEL || launch->kind == PLAN_LAUNCH_RECEIVE)
        return 0;
    plan_collective collective = plan_collective_of(part, launch);
    uint64_t bytes = collective.floats * sizeof(float);
    uint64_t ranks = split_size(&part->split, collective.axis);
    if (launch->kind == PLAN_LAUNCH_ALL_REDUCE)
        return 2 * (ranks - 1) * bytes / ranks;
    return launch->kind == PLAN_LAUNCH_SEND ? bytes : (ranks - 1) * bytes;
}

static uint64_t program_sends(const plan_file *part, const plan_program *program)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < program->launch_count; i++)
        bytes += launch_sends(part, &part->launches[program->first_launch + i]);
    return bytes;
}

/* With the head of a decode bucket, or the smallest one after a prefill bucket. */
static uint64_t step_sends(const plan_file *part, const plan_program *body)
{
    uint32_t head_rows = body->kind == PLAN_PROGRAM_DECODE ? body->rows : 1;
    int head = programs_find(part, PLAN_PROGRAM_HEAD, head_rows);
    return program_sends(part, body) + (head < 0 ? 0 : program_sends(part, &part->programs[head]));
}

static void add_sends(const plan_file *part, plan_program_kind kind, moec_bytes *out)
{
    const char *before = "";
    for (size_t i = 0; i < part->program_count; i++) {
        if (part->programs[i].kind != kind)
            continue;
        bytes_format(out, "%s%" PRIu64, before, step_sends(part, &part->programs[i]));
        before = ",";
    }
}

static void add_rank(const plan_file *plan, uint32_t rank, moec_bytes *out)
{
    rank_facts facts = facts_of(plan, rank);
    const plan_share *own = &facts.part->share;
    bytes_format(out,
                 "%s{\"first_layer\":%u,\"layers\":%u,\"first_expert\":%u,\"experts\":%u,"
                 "\"weight_bytes\":%" PRIu64 ",\"scratch_bytes\":%" PRIu64
                 ",\"kv_bytes_per_token\":%" PRIu64 ",\"decode_bytes_sent\":[",
                 rank > 0 ? "," : "", own->first_layer, own->layers, own->first_expert,
                 own->experts, facts.part->header.weight_bytes, facts.scratch_bytes,
                 facts.cache_bytes_per_token);
    add_sends(facts.part, PLAN_PROGRAM_DECODE, out);
    bytes_append_text(out, "],\"prefill_bytes_sent\":[");
    add_sends(facts.part, PLAN_PROGRAM_PREFILL, out);
    bytes_append_text(out, "]}");
}

void describe_ranks_in_json(const plan_file *plan, moec_bytes *out_text)
{
    const plan_split *split = &plan->split;
    bytes_format(out_text, "\"tp\":%u,\"dp\":%u,\"pp\":%u,\"ep\":%s,\"ranks\":[",
                 split_size(split, PLAN_AXIS_TENSOR), split_size(split, PLAN_AXIS_REPLICA),
                 split_size(split, PLAN_AXIS_STAGE), split->spreads_experts ? "true" : "false");
    for (uint32_t rank = 0; rank < split_ranks(split); rank++)
        add_rank(plan, rank, out_text);
    bytes_append_text(out_text, "],");
}

static void describe_range(uint32_t first, uint32_t count, moec_bytes *out)
{
    if (count == 0)
        bytes_format(out, "  %9s", "-");
    else
        bytes_format(out, "  %4u-%-4u", first, first + count - 1);
}

static void describe_sends(const plan_file *part, plan_program_kind kind, moec_bytes *out)
{
    int body = programs_find(part, kind, 1);
    uint64_t bytes = body < 0 ? 0 : step_sends(part, &part->programs[body]);
    bytes_format(out, "  %13s", size_in_words(bytes).text);
}

void describe_ranks_in_words(const plan_file *plan, moec_bytes *out_text)
{
    const plan_split *split = &plan->split;
    if (split_ranks(split) == 1)
        return;
    bytes_format(out_text,
                 "\nRanks, for --tp %u --dp %u --pp %u%s, and what each sends in a step of the "
                 "smallest buckets\n"
                 "  rank     layers    experts     weights     scratch  KV a token    decode sends"
                 "  prefill sends\n",
                 split_size(split, PLAN_AXIS_TENSOR), split_size(split, PLAN_AXIS_REPLICA),
                 split_size(split, PLAN_AXIS_STAGE), split->spreads_experts ? " --ep" : "");
    for (uint32_t rank = 0; rank < split_ranks(split); rank++) {
        rank_facts facts = facts_of(plan, rank);
        const plan_share *own = &facts.part->share;
        bytes_format(out_text, "  %4u", rank);
        describe_range(own->first_layer, own->layers, out_text);
        describe_range(own->first_expert, own->experts, out_text);
        bytes_format(out_text, "  %10s  %10s  %10s ",
                     size_in_words(facts.part->header.weight_bytes).text,
                     size_in_words(facts.scratch_bytes).text,
                     size_in_words(facts.cache_bytes_per_token).text);
        describe_sends(facts.part, PLAN_PROGRAM_DECODE, out_text);
        describe_sends(facts.part, PLAN_PROGRAM_PREFILL, out_text);
        bytes_append_text(out_text, "\n");
    }
}
