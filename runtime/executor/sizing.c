#include "runtime/executor/sizing.h"

#include <limits.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

enum {
    /* A draft model that was not asked for gives way to so many sequences. */
    USEFUL_SEQUENCES = 16,
    /* The card's page tables take 8 bytes for each 4 KiB of the host's that it can read. */
    HOST_BYTES_PER_TABLE_BYTE = 512,
    FULL_PAGES_PER_LANDMARK = 16,
    /* Without copies of its states, a recurrent model has no prefix cache at all. So the first few
     * come before the context, and give way last. */
    FIRST_STATE_COPIES = 4,
    /* Up to a third of spare memory buys more: two for each sequence, or else this many. */
    USEFUL_STATE_COPIES = 32,
    SPARE_MEMORY_PER_STATE_COPIES = 3,
    /* Longer chains of a draft model seldom pay, and each length has graphs of its own. */
    USUAL_MODEL_DRAFTS = 4,
    /* Kernels name a place in the cache with an int. */
    MOST_PAGES = INT_MAX / PAGE_TOKENS,
};

/* Sizes come from a file, so they saturate; a saturated total fits nowhere. */
static uint64_t add_scaled(uint64_t base, uint64_t each, uint64_t count)
{
    uint64_t result = 0;
    if (__builtin_mul_overflow(each, count, &result) ||
        __builtin_add_overflow(result, base, &result))
        return UINT64_MAX;
    return result;
}

/* Gives the rows of the largest bucket up to `rows`, or 0 when there is none. */
static uint32_t largest_up_to(const plan_file *plan, plan_program_kind kind, uint64_t rows)
{
    uint32_t largest = 0;
    for (size_t index = 0; index < plan->program_count; index++) {
        if (plan->programs[index].kind == kind && plan->programs[index].rows <= rows)
            largest = plan->programs[index].rows;
    }
    return largest;
}

/* Gives the rows of the smallest bucket that holds `rows`, or else of the largest. */
static uint32_t bucket_for(const plan_file *plan, plan_program_kind kind, uint64_t rows)
{
    int program = programs_find(plan, kind, (uint32_t)MOEC_MIN(rows, UINT32_MAX));
    return program >= 0 ? plan->programs[program].rows : largest_up_to(plan, kind, rows);
}

static uint32_t replicas_of(const plan_file *plan)
{
    return split_size(&plan->split, PLAN_AXIS_REPLICA);
}

uint32_t sizing_most_sequences(const plan_file *plan)
{
    return replicas_of(plan) * largest_up_to(plan, PLAN_PROGRAM_DECODE, STEP_MAX_SEQUENCES);
}

uint32_t sizing_all_sequences(const plan_file *plan, const engine_sizes *sizes)
{
    return replicas_of(plan) * sizes->sequences;
}

uint32_t sizing_step_rows(const engine_sizes *sizes)
{
    return MOEC_MAX(sizes->decode_rows, sizes->prefill_rows);
}

uint32_t sizing_table_entries(const engine_sizes *sizes)
{
    return (uint32_t)divide_up(sizes->context, PAGE_TOKENS);
}

static bool keeps_all_positions(const plan_file *plan, const engine_sizes *sizes, uint32_t kind)
{
    uint32_t window = plan->model->cache_kinds[kind].window;
    return window == 0 || window >= sizes->context;
}

uint64_t sizing_cache_tokens(const plan_file *plan, const engine_sizes *sizes)
{
    uint64_t tokens = (uint64_t)sizes->context * sizes->sequences;
    for (uint32_t kind = 0; kind < plan->model->cache_kind_count; kind++) {
        if (keeps_all_positions(plan, sizes, kind))
            tokens = MOEC_MIN(tokens, (uint64_t)sizes->pages[kind] * PAGE_TOKENS);
    }
    return tokens;
}

static uint64_t scratch_bytes(const plan_file *plan, const engine_sizes *sizes)
{
    uint64_t largest = 0;
    for (size_t index = 0; index < plan->program_count; index++) {
        if (programs_include(sizes, &plan->programs[index]))
            largest = MOEC_MAX(largest, plan->programs[index].scratch_bytes);
    }
    return largest;
}

static uint64_t scale_count(const plan_file *plan, const engine_sizes *sizes,
                            const plan_buffer *buffer)
{
    switch (buffer->scale) {
    case PLAN_SCALE_ROWS:
        return sizing_step_rows(sizes);
    case PLAN_SCALE_HEAD_ROWS:
        return sizes->head_rows;
    case PLAN_SCALE_SLOTS:
        return sizes->sequences;
    case PLAN_SCALE_PAGES:
        return sizes->pages[buffer->cache_kind];
    case PLAN_SCALE_STATES:
        return (uint64_t)sizes->sequences + sizes->state_copies;
    case PLAN_SCALE_SKETCHES:
        return sizes->sketches;
    case PLAN_SCALE_CHAIN_ROWS:
        return sizes->drafts.source == DRAFT_NONE ? 0 : sizes->decode_rows;
    case PLAN_SCALE_EXPERT_SLOTS:
        return hosting_slots(plan, sizes->hosting);
    default:
        return 0;
    }
}

uint64_t sizing_bytes_per_state(const plan_file *plan)
{
    return sizing_role_bytes(plan, &(engine_sizes){.sequences = 1}, PLAN_BUFFER_STATES);
}

static bool lacks_draft_model(const plan_file *plan, const engine_sizes *sizes)
{
    return plan->drafting && sizes->drafts.source != DRAFT_MODEL;
}

uint64_t sizing_bytes_per_token(const plan_file *plan, const engine_sizes *sizes)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const plan_buffer *buffer = &plan->buffers[i];
        if (buffer->scale == PLAN_SCALE_PAGES &&
            !(buffer->is_of_draft && lacks_draft_model(plan, sizes)) &&
            plan->model->cache_kinds[buffer->cache_kind].window == 0)
            bytes += buffer->bytes_each / PAGE_TOKENS;
    }
    return bytes;
}

/* Weights are read in whole extents, and one may have both the model's and the draft's. */
uint64_t sizing_loaded_bytes(const plan_file *plan, const engine_sizes *sizes)
{
    uint64_t bytes = plan->buffers[PLAN_BUFFER_WEIGHTS].fixed_bytes;
    return lacks_draft_model(plan, sizes)
               ? MOEC_MIN(bytes, plan->drafting->first_weight_byte + PLAN_MAX_EXTENT_BYTES)
               : bytes;
}

uint64_t sizing_buffer_bytes(const plan_file *plan, const engine_sizes *sizes, size_t buffer)
{
    const plan_buffer *record = &plan->buffers[buffer];
    uint64_t bytes =
        add_scaled(record->fixed_bytes, record->bytes_each, scale_count(plan, sizes, record));
    if (record->is_of_draft && lacks_draft_model(plan, sizes))
        return 0;
    if (record->role == PLAN_BUFFER_EXPERT_CACHE && hosting_experts(plan, sizes->hosting) == 0)
        return 0;
    if (record->role == PLAN_BUFFER_WEIGHTS)
        return hosting_card_bytes(plan, sizes->hosting, sizing_loaded_bytes(plan, sizes));
    if (record->role == PLAN_BUFFER_SCRATCH)
        return MOEC_MAX(bytes, scratch_bytes(plan, sizes));
    if (record->role == PLAN_BUFFER_PAGE_TABLES)
        return sizeof(int32_t) * sizes->sequences * plan->model->cache_kind_count *
               sizing_table_entries(sizes);
    return bytes;
}

uint64_t sizing_role_bytes(const plan_file *plan, const engine_sizes *sizes, plan_buffer_role role)
{
    uint64_t total = 0;
    for (size_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        if (plan->buffers[buffer].role == role)
            total = add_scaled(total, sizing_buffer_bytes(plan, sizes, buffer), 1);
    }
    return total;
}

typedef struct {
    const plan_file *plan;
    uint64_t launches;
} launch_count;

static void count_launches(void *context, const program_list *list)
{
    launch_count *count = context;
    for (uint32_t index = 0; index < list->count; index++)
        count->launches += count->plan->programs[list->items[index]].launch_count;
}

/* Each program is prepared by itself, and again in each list that it is part of. */
static uint64_t prepared_launches(const plan_file *plan, const engine_sizes *sizes)
{
    launch_count count = {plan};
    for (size_t index = 0; index < plan->program_count; index++)
        if (programs_include(sizes, &plan->programs[index]))
            count.launches += plan->programs[index].launch_count;
    programs_visit_joined(plan, sizes, count_launches, &count);
    return count.launches;
}

uint64_t sizing_part_bytes(const plan_file *plan, const engine_sizes *sizes)
{
    memory_overhead overhead = sizes->overhead;
    uint64_t block_bytes = MOEC_MAX(overhead.page_bytes, PLAN_BUFFER_ALIGNMENT);
    uint64_t total =
        add_scaled(overhead.fixed_bytes, overhead.launch_bytes, prepared_launches(plan, sizes));
    total = add_scaled(total, 1,
                       hosting_weight_bytes(plan, sizes->hosting) / HOST_BYTES_PER_TABLE_BYTE);
    for (size_t buffer = 0; buffer < plan->buffer_count; buffer++) {
        uint64_t bytes = sizing_buffer_bytes(plan, sizes, buffer);
        total = add_scaled(total, block_bytes, bytes / block_bytes + (bytes % block_bytes != 0));
    }
    return total;
}

const plan_file *sizing_fullest_part(const plan_file *plan, const engine_sizes *sizes)
{
    const plan_file *fullest = plan;
    for (const plan_file *part = plan->next; part; part = part->next) {
        if (sizing_part_bytes(part, sizes) > sizing_part_bytes(fullest, sizes))
            fullest = part;
    }
    return fullest;
}

uint64_t sizing_total_bytes(const plan_file *plan, const engine_sizes *sizes)
{
    return sizing_part_bytes(sizing_fullest_part(plan, sizes), sizes);
}

/* Where windows are much wider than the full layers, as in DeepSeek V4, landmarks are fewer, so
 * that they take at most half as much memory as the full pool. */
static uint64_t full_pages_per_landmark(const plan_file *plan)
{
    uint64_t full_bytes = 0;
    uint64_t sliding_bytes = 0;
    for (const plan_buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count;
         buffer++)
        if (buffer->scale == PLAN_SCALE_PAGES)
            *(plan->model->cache_kinds[buffer->cache_kind].window == 0 ? &full_bytes
                                                                       : &sliding_bytes) +=
                buffer->bytes_each;
    return MOEC_MAX(FULL_PAGES_PER_LANDMARK,
                    full_bytes > 0 ? divide_up(2 * sliding_bytes, full_bytes) : 0);
}

/* Every sequence can pin its window, wherever that starts in a page, beside one chunk of prompt.
 * Landmarks are the windows that the prefix cache keeps: two for a conversation, and more as the
 * full layers have room for more conversations. */
static uint64_t sliding_pages(const plan_file *plan, const engine_sizes *sizes, uint32_t window,
                              uint64_t full_pages, bool with_landmarks)
{
    /* The drafts of two steps may lie beyond the last position that is certain. */
    uint64_t window_pages = divide_up(window - 1 + 2 * sizes->drafts.most_tokens, PAGE_TOKENS) + 1;
    uint64_t pages = sizes->sequences * window_pages + divide_up(sizes->prefill_rows, PAGE_TOKENS);
    if (with_landmarks)
        pages += 2 * window_pages + full_pages / full_pages_per_landmark(plan);
    return MOEC_MIN(pages, (uint64_t)sizes->sequences * sizing_table_entries(sizes));
}

static void set_pages(const plan_file *plan, engine_sizes *sizes, uint64_t full_pages,
                      bool with_landmarks)
{
    for (uint32_t kind = 0; kind < plan->model->cache_kind_count; kind++) {
        uint32_t window = plan->model->cache_kinds[kind].window;
        uint64_t pages = keeps_all_positions(plan, sizes, kind)
                             ? full_pages
                             : sliding_pages(plan, sizes, window, full_pages, with_landmarks);
        sizes->pages[kind] = (uint32_t)MOEC_MIN(pages, MOST_PAGES);
    }
}

/* The first four can give way when memory is short, and the others cannot. */
typedef struct {
    uint32_t sequences;
    uint32_t prefill_rows;
    uint32_t scoring_rows;
    uint32_t state_copies;
    memory_overhead overhead;
    draft_sizes drafts;
    hosting_sizes hosting;
} engine_shape;

/* Gives sizes with a cache for one sequence of the whole context. That is the least with which no
 * request can fail for lack of pages. */
static engine_sizes least_sizes(const plan_file *plan, engine_shape shape, uint32_t context)
{
    uint64_t most_rows = (uint64_t)context * shape.sequences;
    engine_sizes sizes = {
        .context = context,
        .sequences = shape.sequences,
        .decode_rows = bucket_for(plan, PLAN_PROGRAM_DECODE,
                                  (uint64_t)shape.sequences * (1 + shape.drafts.most_tokens)),
        .prefill_rows =
            bucket_for(plan, PLAN_PROGRAM_PREFILL, MOEC_MIN(most_rows, shape.prefill_rows)),
        .head_rows = bucket_for(plan, PLAN_PROGRAM_HEAD, MOEC_MIN(most_rows, shape.scoring_rows)),
        .state_copies = shape.state_copies,
        .overhead = shape.overhead,
        .drafts = shape.drafts,
        .hosting = shape.hosting,
    };
    sizes.head_rows = MOEC_MAX(sizes.head_rows, sizes.decode_rows);
    set_pages(plan, &sizes, sizing_table_entries(&sizes), false);
    return sizes;
}

static uint64_t least_bytes(const plan_file *plan, engine_shape shape, uint32_t context)
{
    engine_sizes sizes = least_sizes(plan, shape, context);
    return sizing_total_bytes(plan, &sizes);
}

/* Takes the one step that saves most memory. Returns false when nothing is left to give up. */
static bool shrink(const plan_file *plan, const sizing_wishes *wishes, uint32_t context,
                   engine_shape *shape)
{
    engine_shape candidates[] = {*shape, *shape, *shape};
    if (wishes->sequences == 0)
        candidates[0].sequences /= 2;
    candidates[1].prefill_rows =
        largest_up_to(plan, PLAN_PROGRAM_PREFILL, MOEC_MAX(shape->prefill_rows, 1) - 1);
    candidates[2].scoring_rows /= 2;
    bool possible[] = {wishes->sequences == 0 && shape->sequences > 1,
                       candidates[1].prefill_rows > 0, shape->scoring_rows > 1};
    bool found = false;
    for (size_t index = 0; index < MOEC_COUNT(candidates); index++) {
        if (!possible[index])
            continue;
        if (!found ||
            least_bytes(plan, candidates[index], context) < least_bytes(plan, *shape, context))
            *shape = candidates[index];
        found = true;
    }
    if (found || shape->state_copies == 0)
        return found;
    shape->state_copies /= 2;
    return true;
}

/* Every sequence is sure of its windows. Long ones would leave a default context nothing, so the
 * sequences get at most half of what a lone one leaves at the `needed` context. */
static bool crowds_out_context(const plan_file *plan, engine_shape shape, uint32_t needed,
                               uint32_t longest, uint64_t memory)
{
    engine_shape lone = shape;
    lone.sequences = 1;
    uint64_t crowd_bytes = least_bytes(plan, shape, longest);
    uint64_t spare_bytes = memory - MOEC_MIN(memory, least_bytes(plan, lone, needed));
    return crowd_bytes > memory && crowd_bytes - least_bytes(plan, lone, longest) > spare_bytes / 2;
}

/* Gives the longest context that fits: `longest` itself, a multiple of the page size below it, or
 * 0. */
static uint32_t longest_context(const plan_file *plan, engine_shape shape, uint32_t longest,
                                uint64_t memory)
{
    if (least_bytes(plan, shape, longest) <= memory)
        return longest;
    uint32_t fitting = 0;
    uint32_t too_many = (uint32_t)divide_up(longest, PAGE_TOKENS);
    while (too_many - fitting > 1) {
        uint32_t middle = fitting + (too_many - fitting) / 2;
        if (least_bytes(plan, shape, middle * PAGE_TOKENS) <= memory)
            fitting = middle;
        else
            too_many = middle;
    }
    return fitting * PAGE_TOKENS;
}

static void grow_state_copies(const plan_file *plan, const sizing_wishes *wishes,
                              engine_sizes *sizes)
{
    if (sizes->state_copies == 0)
        return;
    uint64_t least = sizing_total_bytes(plan, sizes);
    uint64_t limit = least + (wishes->memory - least) / SPARE_MEMORY_PER_STATE_COPIES;
    engine_sizes more = *sizes;
    while (more.state_copies++ < MOEC_MAX(2 * sizes->sequences, USEFUL_STATE_COPIES) &&
           sizing_total_bytes(plan, &more) <= limit)
        *sizes = more;
}

/* Spends what is left on pages, up to what the sequences could ever use. */
static void grow_cache(const plan_file *plan, const sizing_wishes *wishes, engine_sizes *sizes)
{
    uint64_t fitting = sizing_table_entries(sizes);
    uint64_t most = fitting * sizes->sequences;
    if (wishes->cache_tokens)
        most = MOEC_MIN(most, (wishes->cache_tokens - 1) / PAGE_TOKENS + 1);
    set_pages(plan, sizes, fitting, true);
    bool with_landmarks =
        wishes->for_prefix_cache && sizing_total_bytes(plan, sizes) <= wishes->memory;
    while (fitting < most) {
        uint64_t middle = most - (most - fitting) / 2;
        set_pages(plan, sizes, middle, with_landmarks);
        if (sizing_total_bytes(plan, sizes) <= wishes->memory)
            fitting = middle;
        else
            most = middle - 1;
    }
    set_pages(plan, sizes, fitting, with_landmarks);
}

/* The sketch may take memory from spare pages, but not from a cache whose size was asked for.
 * `least` is what `sizes` was before its cache grew. */
static void add_sketch(const plan_file *plan, const sizing_wishes *wishes, engine_sizes least,
                       engine_sizes *sizes)
{
    least.sketches = 1;
    if (sizing_total_bytes(plan, &least) > wishes->memory)
        return;
    grow_cache(plan, wishes, &least);
    if (!wishes->cache_tokens ||
        sizing_cache_tokens(plan, &least) == sizing_cache_tokens(plan, sizes))
        *sizes = least;
}

static moec_status check_draft_wishes(const plan_file *plan, const sizing_wishes *wishes,
                                      moec_error *err)
{
    if (wishes->draft_tokens > CHAIN_MAX_DRAFTS)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%u draft tokens are more than the limit of %d",
                         wishes->draft_tokens, CHAIN_MAX_DRAFTS);
    if (wishes->takes_draft_model && wishes->draft_tokens > 0 && !plan_has_draft_model(plan))
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%u draft tokens are asked for, but the plan has no draft model; compile "
                         "it with --draft MODEL, or run it with --draft lookup",
                         wishes->draft_tokens);
    if (!wishes->looks_up_drafts || plan->drafting)
        return MOEC_OK;
    const char *obstacle =
        split_forbids_drafts(&plan->split, largest_up_to(plan, PLAN_PROGRAM_DECODE, UINT32_MAX));
    return moec_fail(err, MOEC_UNSUPPORTED, "this plan cannot look up drafts: %s",
                     obstacle ? obstacle : "an older moec wrote it, so compile it again");
}

static draft_sizes wished_drafts(const plan_file *plan, const sizing_wishes *wishes)
{
    uint32_t given = wishes->draft_tokens;
    if (wishes->looks_up_drafts && plan->drafting)
        return (draft_sizes){DRAFT_LOOKUP, given ? given : CHAIN_MAX_DRAFTS};
    if (wishes->takes_draft_model && plan_has_draft_model(plan))
        return (draft_sizes){DRAFT_MODEL, given ? given : USUAL_MODEL_DRAFTS};
    return (draft_sizes){DRAFT_NONE};
}

static moec_status check_wishes(const plan_file *plan, const sizing_wishes *wishes, moec_error *err)
{
    uint32_t most_sequences = sizing_most_sequences(plan);
    if (most_sequences == 0)
        return moec_fail(err, MOEC_BAD_PLAN, "the plan has no decode bucket");
    if (wishes->sequences > most_sequences)
        return moec_fail(
            err, MOEC_BAD_ARGUMENT,
            "%u sequences at once are more than the plan's largest decode bucket, %u%s",
            wishes->sequences, most_sequences, replicas_of(plan) > 1 ? " over all replicas" : "");
    if (wishes->context > plan->model->max_context)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "a context of %u tokens is more than the model's maximum, %u",
                         wishes->context, plan->model->max_context);
    if (wishes->cache_tokens && wishes->cache_tokens < wishes->context)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "a cache of %llu tokens cannot hold one context of %u",
                         (unsigned long long)wishes->cache_tokens, wishes->context);
    uint32_t smallest_prefill = bucket_for(plan, PLAN_PROGRAM_PREFILL, 1);
    if (wishes->step_tokens && wishes->step_tokens < smallest_prefill)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%u tokens a step are fewer than the plan's smallest prefill bucket, %u",
                         wishes->step_tokens, smallest_prefill);
    return check_draft_wishes(plan, wishes, err);
}

static engine_shape fullest_shape(const plan_file *plan, const sizing_wishes *wishes)
{
    uint32_t sequences = wishes->sequences ? wishes->sequences : sizing_most_sequences(plan);
    return (engine_shape){
        .sequences = (uint32_t)divide_up(sequences, replicas_of(plan)),
        .prefill_rows = largest_up_to(plan, PLAN_PROGRAM_PREFILL,
                                      wishes->step_tokens ? wishes->step_tokens : UINT32_MAX),
        .scoring_rows = wishes->for_scoring ? STEP_MAX_HEAD_ROWS : 1,
        .state_copies = wishes->for_prefix_cache && plan_has_states(plan) ? FIRST_STATE_COPIES : 0,
        .overhead = wishes->overhead,
        .drafts = wished_drafts(plan, wishes),
        .hosting = wishes->hosting,
    };
}

/* Gives the wishes without a draft model, unless they insist on it. */
static sizing_wishes without_optional_draft(const sizing_wishes *wishes)
{
    sizing_wishes plain = *wishes;
    plain.takes_draft_model &= wishes->draft_tokens > 0;
    return plain;
}

engine_sizes sizing_least(const plan_file *plan, const sizing_wishes *wishes)
{
    uint32_t context = wishes->context;
    if (context == 0)
        context = MOEC_MIN(PAGE_TOKENS, plan->model->max_context);
    sizing_wishes plain = without_optional_draft(wishes);
    engine_shape shape = fullest_shape(plan, &plain);
    bool can_shrink = true;
    while (can_shrink)
        can_shrink = shrink(plan, wishes, context, &shape);
    return least_sizes(plan, shape, context);
}

static moec_status refuse(const plan_file *plan, const sizing_wishes *wishes, engine_shape shape,
                          uint32_t fitting_context, moec_error *err)
{
    uint32_t sequences = shape.sequences * replicas_of(plan);
    const char *plural = sequences == 1 ? "" : "s";
    if (fitting_context > 0)
        return moec_fail(err, MOEC_NO_MEMORY,
                         "too little memory: a context of %u tokens with %u sequence%s needs %s, "
                         "and there is %s; a context of %u would fit",
                         wishes->context, sequences, plural,
                         need_in_words(least_bytes(plan, shape, wishes->context)).text,
                         size_in_words(wishes->memory).text, fitting_context);
    engine_sizes least = sizing_least(plan, wishes);
    uint64_t weights =
        sizing_role_bytes(sizing_fullest_part(plan, &least), &least, PLAN_BUFFER_WEIGHTS);
    return moec_fail(err, MOEC_NO_MEMORY,
                     "too little memory: with %u sequence%s and a context of %u tokens the plan "
                     "needs %s, of which %s are weights, and there is %s",
                     sequences, plural, least.context,
                     need_in_words(sizing_total_bytes(plan, &least)).text,
                     size_in_words(weights).text, size_in_words(wishes->memory).text);
}

static moec_status choose(const plan_file *plan, const sizing_wishes *wishes,
                          engine_sizes *out_sizes, moec_error *err)
{
    uint32_t longest = wishes->context ? wishes->context : plan->model->max_context;
    if (wishes->cache_tokens)
        longest = (uint32_t)MOEC_MIN(longest, wishes->cache_tokens);
    uint32_t needed = wishes->context ? longest : MOEC_MIN(longest, SIZING_USEFUL_CONTEXT);
    engine_shape shape = fullest_shape(plan, wishes);
    bool can_shrink = true;
    while (can_shrink && least_bytes(plan, shape, needed) > wishes->memory)
        can_shrink = shrink(plan, wishes, needed, &shape);
    while (wishes->sequences == 0 && shape.sequences > 1 &&
           crowds_out_context(plan, shape, needed, longest, wishes->memory))
        shape.sequences /= 2;

    uint32_t context = longest_context(plan, shape, longest, wishes->memory);
    if (context == 0 || context < wishes->context)
        return refuse(plan, wishes, shape, context, err);
    engine_sizes least = least_sizes(plan, shape, context);
    grow_state_copies(plan, wishes, &least);
    *out_sizes = least;
    grow_cache(plan, wishes, out_sizes);
    if (wishes->for_sketch && plan_has_sketch(plan))
        add_sketch(plan, wishes, least, out_sizes);
    return MOEC_OK;
}

moec_status sizing_choose_for_card(const plan_file *plan, const sizing_wishes *wishes,
                                   engine_sizes *out_sizes, moec_error *err)
{
    MOEC_TRY(check_wishes(plan, wishes, err));
    sizing_wishes plain = without_optional_draft(wishes);
    MOEC_TRY(choose(plan, &plain, out_sizes, err));
    engine_sizes drafting;
    moec_error unused;
    if (wished_drafts(plan, wishes).source != out_sizes->drafts.source &&
        choose(plan, wishes, &drafting, &unused) == MOEC_OK &&
        drafting.context >= MOEC_MIN(out_sizes->context, SIZING_USEFUL_CONTEXT) &&
        drafting.sequences >= MOEC_MIN(out_sizes->sequences, USEFUL_SEQUENCES))
        *out_sizes = drafting;
    return MOEC_OK;
}
