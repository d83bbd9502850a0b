/* Checks a plan's tables once, so that nothing that uses them has to. */
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "runtime/plan/movables.h"
#include "runtime/plan/sections.h"

/* Far above any real plan, and low enough that sizes computed from them cannot overflow. */
static const uint64_t max_fixed_bytes = 1ULL << 48;
static const uint64_t max_bytes_each = 1ULL << 32;
static const uint32_t max_rows = 1U << 20;
static const uint32_t max_size = 1U << 30;

static moec_status check_range(const char *what, uint64_t first, uint64_t count, uint64_t limit,
                               moec_error *err)
{
    if (first <= limit && count <= limit - first)
        return MOEC_OK;
    return plan_damaged(err, "%s %" PRIu64 " + %" PRIu64 " is past the limit of %" PRIu64, what,
                        first, count, limit);
}

static moec_status check_index(const char *what, uint64_t index, uint64_t count, moec_error *err)
{
    if (index < count)
        return MOEC_OK;
    return plan_damaged(err, "%s is %" PRIu64 ", but must be below %" PRIu64, what, index, count);
}

static moec_status check_count(const char *what, uint64_t count, uint64_t least, uint64_t most,
                               moec_error *err)
{
    if (count >= least && count <= most)
        return MOEC_OK;
    return plan_damaged(err, "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64, what,
                        count, least, most);
}

static moec_status check_known(const char *what, uint32_t value, uint32_t count, moec_error *err)
{
    return value < count ? MOEC_OK : plan_too_new(err, "it uses the unknown %s %u", what, value);
}

static moec_status verify_model(const plan_file *plan, moec_error *err)
{
    const plan_model *model = plan->model;
    if (plan->string_bytes == 0 || plan->strings[plan->string_bytes - 1] != '\0')
        return plan_damaged(err, "its last string has no end");
    MOEC_TRY(check_index("the model's name", model->name, plan->string_bytes, err));
    MOEC_TRY(check_index("the model's family", model->family, plan->string_bytes, err));
    MOEC_TRY(check_count("the vocabulary", model->vocabulary, 1, max_size, err));
    MOEC_TRY(check_count("the context", model->max_context, 1, INT32_MAX, err));
    MOEC_TRY(check_count("the number of layers", model->layers, 0, max_rows, err));
    MOEC_TRY(check_count("the number of MoE layers", model->moe_layers, 0, model->layers, err));
    MOEC_TRY(check_count("the number of experts", model->experts, 0, max_rows, err));
    MOEC_TRY(check_count("experts per token", model->experts_per_token, 0, model->experts, err));
    MOEC_TRY(check_count("the number of cache kinds", model->cache_kind_count, 0,
                         STEP_MAX_CACHE_KINDS, err));
    for (uint32_t i = 0; i < model->cache_kind_count; i++)
        MOEC_TRY(check_count("a window", model->cache_kinds[i].window, 0, INT32_MAX, err));
    MOEC_TRY(check_count("the number of stop tokens", model->stop_token_count, 0,
                         PLAN_MAX_STOP_TOKENS, err));
    return MOEC_OK;
}

static moec_status verify_split(const plan_file *plan, moec_error *err)
{
    const plan_split *split = &plan->split;
    const plan_share *own = &plan->share;
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++)
        MOEC_TRY(check_count("a number of ranks", split->sizes[axis], 0,
                             axis == PLAN_AXIS_STAGE ? PLAN_MAX_STAGES : PLAN_MAX_RANKS, err));
    MOEC_TRY(check_count("the number of ranks", split_ranks(split), 1,
                         plan->header.capability == 0 ? 1 : PLAN_MAX_RANKS, err));
    MOEC_TRY(check_range("layer", own->first_layer, own->layers, plan->model->layers, err));
    MOEC_TRY(check_range("MoE layer", own->first_moe_layer, own->moe_layers,
                         plan->model->moe_layers, err));
    return check_range("expert", own->first_expert, own->experts, plan->model->experts, err);
}

static moec_status verify_extents(plan_file *plan, moec_error *err)
{
    uint64_t *offsets = arena_allocate(&plan->arena, (plan->extent_count + 1) * sizeof *offsets);
    if (!offsets)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < plan->extent_count; i++) {
        uint64_t bytes = plan->extents[i].bytes;
        MOEC_TRY(check_count("an extent's size", bytes, 1, PLAN_MAX_EXTENT_BYTES, err));
        offsets[i + 1] = offsets[i] + bytes;
    }
    if (offsets[plan->extent_count] != plan->header.weight_bytes)
        return plan_damaged(err, "its extents cover %" PRIu64 " of %" PRIu64 " bytes of weights",
                            offsets[plan->extent_count], plan->header.weight_bytes);
    plan->extent_offsets = offsets;
    return MOEC_OK;
}

static bool role_suits_index(const plan_file *plan, uint32_t role, size_t index)
{
    if (index < PLAN_BUFFER_CACHE)
        return role == index;
    if (role == PLAN_BUFFER_STATE_PLACES)
        return index == PLAN_STATE_PLACES_INDEX;
    if (role == PLAN_BUFFER_SKETCH)
        return index + 1 == plan->buffer_count;
    return role == PLAN_BUFFER_STATES ? plan_has_states(plan) : role >= PLAN_BUFFER_CACHE;
}

static moec_status verify_buffer(const plan_file *plan, size_t index, moec_error *err)
{
    const plan_buffer *buffer = &plan->buffers[index];
    MOEC_TRY(check_known("buffer role", buffer->role, PLAN_BUFFER_ROLES, err));
    MOEC_TRY(check_known("buffer scale", buffer->scale, PLAN_SCALES, err));
    if (!role_suits_index(plan, buffer->role, index))
        return plan_damaged(err, "buffer %zu has the role %u", index, buffer->role);
    if (buffer->scale == PLAN_SCALE_PAGES)
        MOEC_TRY(check_index("a buffer's cache kind", buffer->cache_kind,
                             plan->model->cache_kind_count, err));
    MOEC_TRY(check_count("a buffer's size", buffer->fixed_bytes, 0, max_fixed_bytes, err));
    return check_count("a buffer's growth", buffer->bytes_each, 0, max_bytes_each, err);
}

static moec_status verify_kernel(const plan_file *plan, const plan_kernel *kernel, moec_error *err)
{
    MOEC_TRY(check_index("a kernel's name", kernel->name, plan->string_bytes, err));
    MOEC_TRY(check_index("a kernel's symbol", kernel->symbol, plan->string_bytes, err));
    return check_range("cubin", kernel->cubin_offset, kernel->cubin_bytes, plan->cubins.size, err);
}

static moec_status verify_relocation(const plan_file *plan, const plan_launch *launch,
                                     const plan_relocation *relocation, moec_error *err)
{
    MOEC_TRY(check_known("kind of relocation", relocation->kind, PLAN_RELOCATION_KINDS, err));
    MOEC_TRY(check_range("relocated argument", relocation->argument_offset, sizeof(uint64_t),
                         launch->argument_bytes, err));
    MOEC_TRY(check_index("a relocation's buffer", relocation->buffer, plan->buffer_count, err));
    bool in_weights = relocation->buffer == PLAN_BUFFER_WEIGHTS;
    return check_count("a relocation's offset", relocation->offset, 0,
                       in_weights ? plan->header.weight_bytes : max_fixed_bytes, err);
}

static moec_status verify_collective(const plan_file *plan, const plan_launch *launch,
                                     moec_error *err)
{
    MOEC_TRY(check_count("the size of a collective", launch->argument_bytes,
                         sizeof(plan_collective), sizeof(plan_collective), err));
    plan_collective collective = plan_collective_of(plan, launch);
    MOEC_TRY(check_known("axis", collective.axis, PLAN_AXES, err));
    if (!split_talks_along(&plan->split, collective.axis))
        return plan_damaged(err, "a collective runs along axis %u, which has no other rank",
                            collective.axis);
    return check_count("a collective's length", collective.floats, 1, max_fixed_bytes, err);
}

static moec_status verify_launch(const plan_file *plan, const plan_launch *launch, moec_error *err)
{
    MOEC_TRY(check_known("kind of launch", launch->kind, PLAN_LAUNCH_KINDS, err));
    MOEC_TRY(check_known("kind of dependency", launch->dependency, PLAN_DEPENDENCIES, err));
    MOEC_TRY(check_known("use of a launch", launch->use, PLAN_USES, err));
    if (launch->rank != 0)
        return plan_too_new(err, "it has a launch for rank %u", launch->rank);
    MOEC_TRY(check_count("the size of a launch's arguments", launch->argument_bytes, 0,
                         PLAN_MAX_ARGUMENT_BYTES, err));
    MOEC_TRY(check_range("argument byte", launch->argument_offset, launch->argument_bytes,
                         plan->arguments.size, err));
    MOEC_TRY(launch->kind == PLAN_LAUNCH_KERNEL
                 ? check_index("a launch's kernel", launch->kernel, plan->kernel_count, err)
                 : verify_collective(plan, launch, err));
    MOEC_TRY(check_range("relocation", launch->first_relocation, launch->relocation_count,
                         plan->relocation_count, err));
    for (uint32_t i = 0; i < launch->relocation_count; i++)
        MOEC_TRY(
            verify_relocation(plan, launch, &plan->relocations[launch->first_relocation + i], err));
    if (launch->traffic.expert_bytes > 0)
        MOEC_TRY(check_index("a launch's MoE layer", launch->traffic.moe_layer,
                             plan->model->moe_layers, err));
    if (launch->traffic.cache_bytes > 0)
        MOEC_TRY(check_index("a launch's cache kind", launch->traffic.cache_kind,
                             plan->model->cache_kind_count, err));
    return MOEC_OK;
}

static moec_status verify_contents(const plan_file *plan, const plan_program *program,
                                   moec_error *err)
{
    MOEC_TRY(check_count("a program's scratch", program->scratch_bytes, 0, max_fixed_bytes, err));
    MOEC_TRY(check_range("launch", program->first_launch, program->launch_count, plan->launch_count,
                         err));
    uint64_t clocks = plan->buffers[PLAN_BUFFER_CLOCKS].fixed_bytes / sizeof(uint64_t);
    for (uint32_t i = 0; i < program->launch_count; i++) {
        bool writes_its_end = plan_records_its_end(program->kind) && i + 1 == program->launch_count;
        MOEC_TRY(check_range("clock", plan->launches[program->first_launch + i].clock,
                             writes_its_end ? 2 : 1, clocks, err));
    }
    return MOEC_OK;
}

static moec_status verify_program(const plan_file *plan, size_t index, moec_error *err)
{
    const plan_program *program = &plan->programs[index];
    MOEC_TRY(check_known("kind of program", program->kind, PLAN_PROGRAM_KINDS, err));
    bool is_probe = program->kind == PLAN_PROGRAM_PROBE;
    bool is_small = program->kind == PLAN_PROGRAM_DECODE || program->kind == PLAN_PROGRAM_DRAFT ||
                    plan_is_head(program->kind);
    MOEC_TRY(check_count("a program's number of rows", program->rows, is_probe ? 0 : 1,
                         is_small ? STEP_MAX_HEAD_ROWS : max_rows, err));
    if (index > 0) {
        const plan_program *before = program - 1;
        if (before->kind > program->kind ||
            (before->kind == program->kind && (is_probe || before->rows >= program->rows)))
            return plan_damaged(err, "program %zu is out of order", index);
    }
    return verify_contents(plan, program, err);
}

static bool has_program(const plan_file *plan, plan_program_kind kind, uint32_t rows)
{
    for (size_t i = 0; i < plan->program_count; i++) {
        if (plan->programs[i].kind == kind && plan->programs[i].rows == rows)
            return true;
    }
    return false;
}

static moec_status verify_heads(const plan_file *plan, moec_error *err)
{
    for (size_t i = 0; i < plan->program_count; i++) {
        const plan_program *body = &plan->programs[i];
        if (body->kind == PLAN_PROGRAM_DECODE && !has_program(plan, PLAN_PROGRAM_HEAD, body->rows))
            return plan_damaged(err, "the decode bucket of %u has no head", body->rows);
        if (body->kind == PLAN_PROGRAM_SKETCHED_HEAD &&
            !has_program(plan, PLAN_PROGRAM_HEAD, body->rows))
            return plan_damaged(err, "the sketched head of %u stands in for no head", body->rows);
    }
    if (plan_has_sketch(plan) != has_program(plan, PLAN_PROGRAM_MAKE_SKETCH, 1))
        return plan_damaged(err, "it has only one of a sketch and the program that makes it");
    return MOEC_OK;
}

static moec_status verify_companions(const plan_file *plan, const plan_program *body,
                                     moec_error *err)
{
    bool is_decode = body->kind == PLAN_PROGRAM_DECODE;
    plan_program_kind follower =
        is_decode ? PLAN_PROGRAM_FOLLOW_DECODE : PLAN_PROGRAM_FOLLOW_PREFILL;
    bool is_whole = !is_decode || has_program(plan, PLAN_PROGRAM_ACCEPT, body->rows);
    if (plan_has_draft_model(plan))
        is_whole = is_whole && has_program(plan, follower, body->rows) &&
                   (!is_decode || has_program(plan, PLAN_PROGRAM_DRAFT, body->rows));
    if (is_whole)
        return MOEC_OK;
    return plan_damaged(err, "the bucket of %u lacks a program that drafts need", body->rows);
}

static moec_status verify_drafting(const plan_file *plan, moec_error *err)
{
    const plan_drafting *drafting = plan->drafting;
    bool places_chains = has_program(plan, PLAN_PROGRAM_PLACE_CHAINS, 1);
    if (!drafting && !places_chains && !plan_has_draft_model(plan))
        return MOEC_OK;
    if (!drafting || !places_chains || plan_find_buffer(plan, PLAN_BUFFER_CHAINS) < 0)
        return plan_damaged(err, "it has only a part of what drafts need");
    MOEC_TRY(check_index("the draft's name", drafting->name, plan->string_bytes, err));
    MOEC_TRY(check_index("the draft's sources", drafting->sources, plan->string_bytes, err));
    MOEC_TRY(check_count("the start of the draft's weights", drafting->first_weight_byte, 0,
                         plan->header.weight_bytes, err));
    for (size_t i = 0; i < plan->program_count; i++)
        if (plan->programs[i].kind <= PLAN_PROGRAM_PREFILL)
            MOEC_TRY(verify_companions(plan, &plan->programs[i], err));
    return MOEC_OK;
}

/* `end` is that of the one before, and becomes this one's. */
static moec_status verify_movable(const plan_file *plan, const plan_movable *movable, uint64_t *end,
                                  moec_error *err)
{
    bool is_table = movable->kind == PLAN_MOVABLE_TABLE;
    uint64_t weight_bytes = plan->header.weight_bytes;
    MOEC_TRY(check_known("kind of movable weights", movable->kind, PLAN_MOVABLE_KINDS, err));
    MOEC_TRY(check_count("the start of movable weights", movable->offset, *end, weight_bytes, err));
    MOEC_TRY(
        check_count("their number", movable->count, 1, is_table ? 1 : plan->model->experts, err));
    MOEC_TRY(check_count("their shared experts", movable->shared, 0, is_table ? 0 : max_rows, err));
    MOEC_TRY(
        check_index("their layer", movable->layer, is_table ? 1 : plan->share.moe_layers, err));
    uint64_t pieces = (uint64_t)movable->count + movable->shared;
    MOEC_TRY(check_count("their size", movable->bytes_each, 1,
                         (weight_bytes - movable->offset) / pieces, err));
    *end = movable->offset + pieces * movable->bytes_each;
    return MOEC_OK;
}

static moec_status verify_movables(const plan_file *plan, moec_error *err)
{
    uint64_t end = 0;
    for (size_t i = 0; i < plan->movable_count; i++)
        MOEC_TRY(verify_movable(plan, &plan->movables[i], &end, err));
    expert_cache_layout layout = expert_cache_layout_of(plan->movables, plan->movable_count);
    int buffer = plan_find_buffer(plan, PLAN_BUFFER_EXPERT_CACHE);
    if (layout.layer_count == 0 ||
        (buffer >= 0 && plan->buffers[buffer].fixed_bytes == layout.slots &&
         plan->buffers[buffer].scale == PLAN_SCALE_EXPERT_SLOTS &&
         plan->buffers[buffer].bytes_each == sizeof(expert_slot)))
        return MOEC_OK;
    return plan_damaged(err, "its experts' cache does not suit its movable weights");
}

static moec_status verify_check(const plan_file *plan, size_t index, moec_error *err)
{
    const plan_check *check = &plan->checks[index];
    MOEC_TRY(check_index("a check's program", index, plan->program_count, err));
    const plan_program *body = &plan->programs[index];
    if (check->program.kind != body->kind || check->program.rows != body->rows ||
        body->kind > PLAN_PROGRAM_PREFILL)
        return plan_damaged(err, "check %zu is not of the body with that number", index);
    MOEC_TRY(check_index("a check's backends", check->backends, plan->string_bytes, err));
    return verify_contents(plan, &check->program, err);
}

static moec_status verify_answers(plan_file *plan, moec_error *err)
{
    const plan_model *model = plan->model;
    const plan_answers *sizes = plan->answer_bytes.data;
    if (!sizes && plan->check_count == 0)
        return MOEC_OK;
    if (!sizes || plan->answer_bytes.size < sizeof *sizes || plan->check_count == 0)
        return plan_damaged(err, "it has only a part of its known answers");
    size_t next = plan->check_count;
    if (next < plan->program_count && plan->programs[next].kind <= PLAN_PROGRAM_PREFILL)
        return plan_damaged(err, "program %zu has no check", next);
    MOEC_TRY(check_count("the answers' tokens", sizes->tokens, 1, PLAN_MAX_ANSWER_TOKENS, err));
    MOEC_TRY(check_count("the answers' MoE layers", sizes->moe_layers, 0, model->moe_layers, err));
    MOEC_TRY(check_count("the answers' logits", sizes->logits, 1, model->vocabulary, err));
    uint64_t experts = (uint64_t)sizes->tokens * sizes->moe_layers * model->experts_per_token;
    uint64_t words = sizes->tokens + experts + (uint64_t)sizes->tokens * sizes->logits;
    uint64_t bytes = sizeof *sizes + words * sizeof(int32_t);
    MOEC_TRY(check_count("the answers' size", plan->answer_bytes.size, bytes, bytes, err));

    const int32_t *tokens = (const int32_t *)(sizes + 1);
    for (uint32_t i = 0; i < sizes->tokens; i++)
        MOEC_TRY(
            check_index("a token of the answers", (uint32_t)tokens[i], model->vocabulary, err));
    plan->answers = (known_answers){*sizes, tokens, tokens + sizes->tokens,
                                    (const float *)(tokens + sizes->tokens + experts)};
    return MOEC_OK;
}

moec_status plan_verify_tables(plan_file *plan, moec_error *err)
{
    MOEC_TRY(verify_model(plan, err));
    MOEC_TRY(verify_split(plan, err));
    MOEC_TRY(verify_extents(plan, err));
    MOEC_TRY(
        check_count("the number of buffers", plan->buffer_count, PLAN_BUFFER_CACHE, max_rows, err));
    for (size_t i = 0; i < plan->buffer_count; i++)
        MOEC_TRY(verify_buffer(plan, i, err));
    for (size_t i = 0; i < plan->kernel_count; i++)
        MOEC_TRY(verify_kernel(plan, &plan->kernels[i], err));
    for (size_t i = 0; i < plan->launch_count; i++)
        MOEC_TRY(verify_launch(plan, &plan->launches[i], err));
    for (size_t i = 0; i < plan->program_count; i++)
        MOEC_TRY(verify_program(plan, i, err));
    MOEC_TRY(verify_heads(plan, err));
    MOEC_TRY(verify_drafting(plan, err));
    MOEC_TRY(verify_movables(plan, err));
    for (size_t i = 0; i < plan->check_count; i++)
        MOEC_TRY(verify_check(plan, i, err));
    return verify_answers(plan, err);
}

/* The first part's model, buckets and checks stand for those of all. */
static bool are_alike(const plan_file *first, const plan_file *other)
{
    if (memcmp(&first->split, &other->split, sizeof first->split) != 0 ||
        memcmp(first->model, other->model, offsetof(plan_model, temperature)) != 0 ||
        plan_has_states(first) != plan_has_states(other) ||
        plan_find_buffer(first, PLAN_BUFFER_CHAINS) !=
            plan_find_buffer(other, PLAN_BUFFER_CHAINS) ||
        first->program_count != other->program_count || first->check_count != other->check_count)
        return false;
    for (size_t i = 0; i < first->program_count; i++) {
        if (first->programs[i].kind != other->programs[i].kind ||
            first->programs[i].rows != other->programs[i].rows)
            return false;
    }
    return true;
}

moec_status plan_verify_parts(const plan_file *plan, moec_error *err)
{
    uint32_t count = 1;
    const plan_file *part = plan;
    for (; part->next; part = part->next, count++) {
        if (part->header.next_checksum != part->next->header.header_checksum ||
            !are_alike(plan, part->next))
            return plan_damaged(err, "part %u belongs to another plan", count);
    }
    if (count != split_parts(&plan->split) || part->header.later_bytes > 0)
        return plan_damaged(err, "its ranks need %u parts, and it has %s",
                            split_parts(&plan->split),
                            part->header.later_bytes > 0 ? "more" : "fewer");
    return MOEC_OK;
}
