#include "tests/engine/mock_programs.h"

#include "runtime/base/numbers.h"
#include "runtime/cpu/kernels/kernels.h"

enum {
    CARRIED = 2, /* These three count from the plan's first cache. */
    STATES = 3,
    DRAFTED_STATES = 4,
};

static void *at(const mock_memory *self, uint32_t buffer, uint64_t index, size_t size)
{
    assert_true((index + 1) * size <= self->bytes[buffer]);
    return (char *)self->buffers[buffer] + index * size;
}

static int place_in_table(const mock_memory *self, const step_sequence *part, uint32_t kind,
                          int position)
{
    const int *page = at(self, PLAN_BUFFER_PAGE_TABLES,
                         part->page_table[kind] + position / PAGE_TOKENS, sizeof(int));
    return *page * PAGE_TOKENS + position % PAGE_TOKENS;
}

static uint32_t *key_at(const mock_memory *self, uint32_t kind, int place)
{
    return at(self, self->plan->first_cache + kind, place, sizeof(uint32_t));
}

static uint32_t *carried_at(const mock_memory *self, int row)
{
    return at(self, self->plan->first_cache + CARRIED, row, sizeof(uint32_t));
}

static uint32_t key_in_table(const mock_memory *self, const step_sequence *part, uint32_t kind,
                             int position)
{
    return *key_at(self, kind, place_in_table(self, part, kind, position));
}

static step_row *row_at(const mock_memory *self, int row)
{
    return (step_row *)((step_header *)self->buffers[PLAN_BUFFER_STEP] + 1) + row;
}

static void store_keys(const mock_memory *self, const step_sequence *part)
{
    for (int offset = 0; offset < part->row_count; offset++) {
        step_row *row = row_at(self, part->first_row + offset);
        const step_slot *slot = at(self, PLAN_BUFFER_SLOTS, row->slot, sizeof *slot);
        assert_int_equal(row->position, part->first_position + offset);
        assert_true(row->token != STEP_LAST_TOKEN ||
                    split_size(&self->plan->file.split, PLAN_AXIS_STAGE) == 1);
        if (row->token == STEP_LAST_TOKEN)
            row->token = slot->last_token;
        uint32_t previous = row->position == 0 ? 0 : key_in_table(self, part, 0, row->position - 1);
        for (uint32_t kind = 0; kind < 2; kind++) {
            assert_int_equal(row->cache_place[kind],
                             place_in_table(self, part, kind, row->position));
            *key_at(self, kind, row->cache_place[kind]) = mock_key(previous, row->token, kind);
        }
        *(int32_t *)at(self, PLAN_BUFFER_ROUTING, part->first_row + offset, sizeof(int32_t)) =
            mock_expert(row->token);
    }
}

/* Each row's sums follow from the row before it, which keeps long chunks quick. */
static void attend(const mock_memory *self, const step_sequence *part, uint32_t kind)
{
    int window = (int)self->plan->model.cache_kinds[kind].window;
    int first = window == 0 ? 0 : MOEC_MAX(part->first_position - window + 1, 0);
    uint32_t sum = 0;
    for (int position = first; position < part->first_position + part->row_count; position++) {
        sum += key_in_table(self, part, kind, position);
        if (window != 0 && position - window >= first)
            sum -= key_in_table(self, part, kind, position - window);
        if (position < part->first_position)
            continue;
        uint32_t *state = carried_at(self, part->first_row + position - part->first_position);
        *state = kind == 0 ? sum : *state + sum;
    }
}

static uint32_t *state_at(const mock_memory *self, int place)
{
    return at(self, self->plan->first_cache + STATES, place, sizeof(uint32_t));
}

static uint32_t *drafted_state_at(const mock_memory *self, int row)
{
    return at(self, self->plan->first_cache + DRAFTED_STATES, row, sizeof(uint32_t));
}

/* A state that has seen the right tokens equals the last key of kind 0. Whatever it is off by goes
 * into the result. */
static uint32_t take_row(const mock_memory *self, uint32_t state, int index)
{
    const step_row *row = row_at(self, index);
    state = mock_key(state, row->token, 0);
    *carried_at(self, index) += state - *key_at(self, 0, row->cache_place[0]);
    if (row->chain_row > 0)
        *drafted_state_at(self, index) = state;
    return state;
}

static void recur(const mock_memory *self, const step_sequence *part, const state_places *places)
{
    if (row_at(self, part->first_row)->chain_row > 1) {
        take_row(self, *drafted_state_at(self, part->first_row - 1), part->first_row);
        return;
    }
    uint32_t state = part->first_position > 0 ? *state_at(self, places->start) : 0;
    for (int offset = 0; offset < part->row_count; offset++) {
        state = take_row(self, state, part->first_row + offset);
        for (int i = 0; i < STATE_COPIES_IN_STEP; i++)
            if (places->copies[i].position == part->first_position + offset + 1)
                *state_at(self, places->copies[i].place) = state;
        *state_at(self, places->own) = state;
    }
}

static void run_body(const mock_memory *self, const plan_program *body)
{
    const step_header *step = self->buffers[PLAN_BUFFER_STEP];
    bool has_smaller = body > self->plan->programs && body[-1].kind == body->kind;
    uint32_t least = has_smaller ? body[-1].rows + 1 : 1;
    assert_in_range(step->row_count, self->plan->file.split.spreads_experts ? 0 : least,
                    body->rows);
    if (body->kind == PLAN_PROGRAM_DECODE)
        assert_int_equal(step->sequence_count, step->row_count);
    int rows = 0;
    for (int index = 0; index < step->sequence_count; index++) {
        assert_int_equal(step->sequences[index].first_row, rows);
        rows += step->sequences[index].row_count;
        store_keys(self, &step->sequences[index]);
    }
    assert_int_equal(rows, step->row_count);
    for (int index = 0; index < step->sequence_count; index++) {
        for (uint32_t kind = 0; kind < 2; kind++)
            attend(self, &step->sequences[index], kind);
        if (plan_has_states(&self->plan->file) && step->row_count > 0)
            recur(self, &step->sequences[index],
                  at(self, PLAN_STATE_PLACES_INDEX, index, sizeof(state_places)));
    }
}

/* The first allowed token from `token` on, going round. */
static int32_t apply_mask(const mock_memory *self, int head_row, int32_t token)
{
    const step_header *step = self->buffers[PLAN_BUFFER_STEP];
    const step_masks *masks = self->buffers[PLAN_BUFFER_MASKS];
    if (!step->has_masks || masks->mask_of_row[head_row] == STEP_NO_MASK)
        return token;
    size_t start = (size_t)masks->mask_of_row[head_row] * STEP_MASK_WORDS(MOCK_VOCABULARY);
    const uint32_t *mask = (const uint32_t *)(masks + 1) + start;
    while (!(mask[token / 32] >> token % 32 & 1))
        token = (token + 1) % MOCK_POISON_TOKEN;
    return token;
}

static uint32_t *token_states_of(const mock_memory *self, int slot)
{
    return at(self, PLAN_BUFFER_TOKEN_STATES, slot, MOCK_VOCABULARY * sizeof(uint32_t));
}

/* Draws the token after a row, as if its slot had already been given the drafts. */
static int32_t sample_after(const mock_memory *self, int row, const int32_t *drafts, int count)
{
    const step_slot *slot = at(self, PLAN_BUFFER_SLOTS, row_at(self, row)->slot, sizeof *slot);
    uint32_t states[MOCK_VOCABULARY];
    memcpy(states, token_states_of(self, row_at(self, row)->slot), sizeof states);
    for (int draft = 0; draft < count; draft++)
        states[drafts[draft]]++;
    return mock_sample(*carried_at(self, row), slot->seed_low, slot->adjusts ? states : NULL);
}

static int32_t sample_row(const mock_memory *self, int head_row, int row)
{
    int32_t drafts[CHAIN_MAX_DRAFTS];
    const step_row *own = row_at(self, row);
    int count = MOEC_MAX(own->chain_row - 1, 0);
    for (int draft = 0; draft < count; draft++)
        drafts[draft] = own[draft + 1 - count].token;
    int32_t token = apply_mask(self, head_row, sample_after(self, row, drafts, count));
    step_slot *slot = at(self, PLAN_BUFFER_SLOTS, own->slot, sizeof *slot);
    if (own->chain_row == 0) {
        slot->last_token = token;
        token_states_of(self, own->slot)[token] += slot->adjusts;
    }
    return token;
}

static void run_head_row(const mock_memory *self, int index, const step_head_row *wanted)
{
    const step_row *row = row_at(self, wanted->row);
    assert_int_equal(wanted->slot, row->slot);
    assert_int_equal(wanted->position, row->position);
    assert_int_not_equal(row->chain_row, STEP_CACHE_ONLY);
    uint32_t state = *carried_at(self, wanted->row);
    int32_t token =
        wanted->target == STEP_NO_TARGET ? sample_row(self, index, wanted->row) : wanted->target;
    step_result *result = at(self, PLAN_BUFFER_RESULTS, index, sizeof *result);
    result->token = row->token == MOCK_POISON_TOKEN ? -1 : token;
    result->logprob = mock_logprob(state, token);
    float *logits = at(self, PLAN_BUFFER_LOGITS, index, MOCK_VOCABULARY * sizeof *logits);
    for (int32_t each = 0; each < MOCK_VOCABULARY; each++)
        logits[each] = mock_logprob(state, each);
}

static step_chains *chains_of(const mock_memory *self)
{
    int buffer = plan_find_buffer(&self->plan->file, PLAN_BUFFER_CHAINS);
    return at(self, (uint32_t)buffer, 0, sizeof(step_chains));
}

static void place_chains(const mock_memory *self, bool for_draft)
{
    cpu_place_chains(
        NULL, &(cpu_place_chains_arguments){chains_of(self), self->buffers[PLAN_BUFFER_PAGE_TABLES],
                                            self->buffers[PLAN_BUFFER_STEP], for_draft});
}

/* The draft model is the model itself, except that it is wrong on purpose now and then. */
static void run_draft(mock_memory *self, const plan_program *program, double quality)
{
    place_chains(self, true);
    const step_header *step = self->buffers[PLAN_BUFFER_STEP];
    step_chains *all = chains_of(self);
    assert_in_range(step->row_count, 1, program->rows);
    for (int row = 0; row < step->row_count; row++) {
        step_chain *chain = &all->chains[row];
        assert_int_equal(chain->slot, row_at(self, row)->slot);
        store_keys(self, &step->sequences[row]);
        for (uint32_t kind = 0; kind < 2; kind++)
            attend(self, &step->sequences[row], kind);
        int32_t *drafts = chain->tokens + 1 + (chain->is_unsure ? all->accepted[chain->slot] : 0);
        int32_t token = sample_after(self, row, drafts, all->draft_passes - 1);
        bool is_right = (double)(mix_bits(self->guesses++) % 1000) < 1000 * quality;
        drafts[all->draft_passes - 1] = (token + !is_right) % MOCK_POISON_TOKEN;
    }
}

static void commit_states(const mock_memory *self)
{
    const step_header *step = self->buffers[PLAN_BUFFER_STEP];
    for (int row = 0; row < step->row_count; row++) {
        const state_places *places = at(self, PLAN_STATE_PLACES_INDEX, row, sizeof *places);
        if (step->sequences[row].draft_count > 0)
            *state_at(self, places->own) =
                *drafted_state_at(self, row + step->sequences[row].draft_count);
    }
}

static void run_accept(const mock_memory *self)
{
    cpu_accept(NULL, &(cpu_accept_arguments){chains_of(self), self->buffers[PLAN_BUFFER_STEP],
                                             self->buffers[PLAN_BUFFER_SLOTS],
                                             self->buffers[PLAN_BUFFER_TOKEN_STATES],
                                             self->buffers[PLAN_BUFFER_RESULTS], MOCK_VOCABULARY});
    if (plan_has_states(&self->plan->file))
        commit_states(self);
}

static void run_head(const mock_memory *self, const plan_program *head)
{
    const step_header *step = self->buffers[PLAN_BUFFER_STEP];
    assert_in_range(step->head_row_count, 1, head->rows);
    if (self->last_body->kind == PLAN_PROGRAM_DECODE)
        assert_int_equal(head->rows, self->last_body->rows);
    for (int row = 0; row < step->head_row_count; row++)
        run_head_row(self, row, &step->head_rows[row]);
}

void mock_run_program(mock_memory *self, const plan_program *program, double draft_quality)
{
    switch (program->kind) {
    case PLAN_PROGRAM_HEAD:
        run_head(self, program);
        break;
    case PLAN_PROGRAM_PLACE_CHAINS:
        place_chains(self, false);
        break;
    case PLAN_PROGRAM_ACCEPT:
        run_accept(self);
        break;
    case PLAN_PROGRAM_DRAFT:
        assert_true(self->is_followed);
        run_draft(self, program, draft_quality);
        break;
    case PLAN_PROGRAM_FOLLOW_DECODE:
    case PLAN_PROGRAM_FOLLOW_PREFILL:
        assert_int_equal(program->rows, self->last_body->rows);
        assert_int_equal(program->kind == PLAN_PROGRAM_FOLLOW_DECODE,
                         self->last_body->kind == PLAN_PROGRAM_DECODE);
        self->is_followed = true;
        break;
    default:
        run_body(self, program);
        self->last_body = program;
        self->is_followed = false;
    }
}
