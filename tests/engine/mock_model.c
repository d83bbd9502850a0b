#include "runtime/base/numbers.h"
#include "tests/engine/mock.h"

static void add_programs(mock_plan *self, plan_program_kind kind, const uint32_t *buckets)
{
    for (const uint32_t *rows = buckets; *rows; rows++) {
        self->programs[self->file.program_count++] = (plan_program){
            .kind = kind,
            .rows = *rows,
            .first_launch = kind == PLAN_PROGRAM_HEAD,
            .launch_count = kind <= PLAN_PROGRAM_HEAD,
            .scratch_bytes = (uint64_t)*rows * MOCK_SCRATCH_BYTES_A_ROW,
        };
    }
}

static void add_buffers(mock_plan *self, bool has_states)
{
    const uint64_t logit_bytes = MOCK_VOCABULARY * sizeof(float);
    const plan_buffer records[] = {
        {PLAN_BUFFER_WEIGHTS, .fixed_bytes = MOCK_WEIGHT_BYTES},
        {PLAN_BUFFER_SCRATCH},
        {PLAN_BUFFER_STEP, PLAN_SCALE_ROWS, .fixed_bytes = sizeof(step_header),
         .bytes_each = sizeof(step_row)},
        {PLAN_BUFFER_PAGE_TABLES},
        {PLAN_BUFFER_SLOTS, PLAN_SCALE_SLOTS, .bytes_each = sizeof(step_slot)},
        {PLAN_BUFFER_TOKEN_STATES, PLAN_SCALE_SLOTS, .bytes_each = logit_bytes},
        {PLAN_BUFFER_LOGITS, PLAN_SCALE_HEAD_ROWS, .bytes_each = logit_bytes},
        {PLAN_BUFFER_RESULTS, PLAN_SCALE_HEAD_ROWS, .bytes_each = sizeof(step_result)},
        {PLAN_BUFFER_ROUTING, PLAN_SCALE_ROWS, .bytes_each = sizeof(int32_t)},
        {PLAN_BUFFER_CLOCKS, .fixed_bytes = 3 * sizeof(uint64_t)},
        {PLAN_BUFFER_COUNTERS},
        {PLAN_BUFFER_MASKS, PLAN_SCALE_HEAD_ROWS, .fixed_bytes = sizeof(step_masks),
         .bytes_each = STEP_MASK_WORDS(MOCK_VOCABULARY) * sizeof(uint32_t)},
    };
    const plan_buffer others[] = {
        {PLAN_BUFFER_CACHE, PLAN_SCALE_PAGES, .cache_kind = 0, .bytes_each = MOCK_PAGE_BYTES},
        {PLAN_BUFFER_CACHE, PLAN_SCALE_PAGES, .cache_kind = 1, .bytes_each = MOCK_PAGE_BYTES},
        {PLAN_BUFFER_CARRIED, PLAN_SCALE_ROWS, .bytes_each = sizeof(uint32_t)},
        {PLAN_BUFFER_STATES, PLAN_SCALE_STATES, .bytes_each = sizeof(uint32_t)},
    };
    memcpy(self->buffers, records, sizeof records);
    self->buffers[PLAN_STATE_PLACES_INDEX] = (plan_buffer){
        PLAN_BUFFER_STATE_PLACES, PLAN_SCALE_HEAD_ROWS, .bytes_each = sizeof(state_places)};
    self->first_cache = PLAN_BUFFER_CACHE + has_states;
    memcpy(self->buffers + self->first_cache, others, sizeof others);
    self->file.buffer_count = self->first_cache + MOEC_COUNT(others) - !has_states;
}

/* Its programs have no launches, so a step with drafts costs more only by its rows and experts. */
static void add_drafting(mock_plan *self, const mock_shape *shape)
{
    self->drafting = (plan_drafting){.first_weight_byte = MOCK_WEIGHT_BYTES,
                                     .seconds_per_byte = 1e-9F,
                                     .seconds_per_row = 1e-6F};
    self->file.drafting = &self->drafting;
    self->buffers[self->file.buffer_count++] = (plan_buffer){
        PLAN_BUFFER_DRAFT_UPDATES, PLAN_SCALE_CHAIN_ROWS, .bytes_each = sizeof(uint32_t)};
    self->buffers[self->file.buffer_count++] =
        (plan_buffer){PLAN_BUFFER_CHAINS, .fixed_bytes = sizeof(step_chains)};
    add_programs(self, PLAN_PROGRAM_PLACE_CHAINS, (const uint32_t[]){1, 0});
    add_programs(self, PLAN_PROGRAM_ACCEPT, shape->decode);
    if (shape->drafts != DRAFT_MODEL)
        return;
    self->plan.info.draft = "mock";
    add_programs(self, PLAN_PROGRAM_DRAFT, shape->decode);
    add_programs(self, PLAN_PROGRAM_FOLLOW_DECODE, shape->decode);
    add_programs(self, PLAN_PROGRAM_FOLLOW_PREFILL, shape->prefill);
}

void mock_plan_build(mock_plan *self, const mock_shape *shape)
{
    static const char STRINGS[] = "body\0head";
    *self = (mock_plan){
        .plan.file = &self->file,
        .file = {.path = "mock.plan",
                 .header.capability = shape->is_cpu ? 0 : 90,
                 .model = &self->model,
                 .split = shape->split,
                 .share.experts = MOCK_EXPERTS,
                 .strings = STRINGS,
                 .buffers = self->buffers,
                 .kernels = self->kernels,
                 .kernel_count = MOEC_COUNT(self->kernels),
                 .programs = self->programs,
                 .launches = self->launches,
                 .launch_count = MOEC_COUNT(self->launches)},
        .model = {.vocabulary = MOCK_VOCABULARY,
                  .max_context = MOCK_MAX_CONTEXT,
                  .moe_layers = 1,
                  .experts = MOCK_EXPERTS,
                  .experts_per_token = 1,
                  .cache_kind_count = 2,
                  .cache_kinds = {{shape->first_window}, {shape->window}},
                  .stop_token_count = 1,
                  .stop_tokens = {MOCK_STOP_TOKEN}},
        .kernels = {{.name = 0}, {.name = sizeof "body"}},
        .launches = {{.traffic = {MOCK_BODY_BYTES, MOCK_EXPERT_BYTES, .cache_bytes = MOCK_KEY_BYTES,
                                  .cache_kind = 1}},
                     {.kernel = 1, .clock = 1, .traffic = {MOCK_HEAD_BYTES}}},
    };
    add_buffers(self, shape->has_states);
    add_programs(self, PLAN_PROGRAM_DECODE, shape->decode);
    add_programs(self, PLAN_PROGRAM_PREFILL, shape->prefill);
    add_programs(self, PLAN_PROGRAM_HEAD, shape->decode);
    if (shape->drafts != DRAFT_NONE)
        add_drafting(self, shape);
}

uint32_t mock_key(uint32_t previous, int32_t token, uint32_t kind)
{
    return (uint32_t)mix_bits((uint64_t)previous << 32 | (uint32_t)token << 1 | kind);
}

uint32_t mock_state(const mock_plan *plan, const int32_t *tokens, uint32_t position)
{
    uint32_t state = 0;
    uint32_t previous = 0;
    for (uint32_t earlier = 0; earlier <= position; earlier++) {
        for (uint32_t kind = 0; kind < 2; kind++) {
            uint32_t window = plan->model.cache_kinds[kind].window;
            if (window == 0 || position - earlier < window)
                state += mock_key(previous, tokens[earlier], kind);
        }
        previous = mock_key(previous, tokens[earlier], 0);
    }
    return state;
}

int32_t mock_sample(uint32_t state, uint32_t seed, const uint32_t *token_states)
{
    uint64_t draw = mix_bits((uint64_t)seed << 32 | state);
    for (size_t token = 0; token_states && token < MOCK_VOCABULARY; token++)
        draw = mix_bits(draw ^ token_states[token]);
    return (int32_t)(draw % MOCK_POISON_TOKEN);
}

float mock_logprob(uint32_t state, int32_t token)
{
    return -(float)((state + (uint32_t)token) % 65521);
}

int32_t mock_expert(int32_t token)
{
    return token % MOCK_EXPERTS;
}
