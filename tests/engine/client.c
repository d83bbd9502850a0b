#include "tests/engine/client.h"

#include <stdio.h>

#include "runtime/base/numbers.h"

static bool may_follow(int32_t last, int32_t token)
{
    return (last + token) % 3 == 1;
}

moerun_status client_mask(void *context, const moerun_mask *mask, moerun_error *err)
{
    (void)err;
    client *self = context;
    assert_int_equal(self->done_count, 0);
    assert_int_equal(mask->request, self->id);
    if (!self->request.mask_takes_drafts)
        assert_int_equal(self->masks++, self->outputs);
    assert_true(self->request.mask_takes_drafts || mask->draft_count == 0);
    assert_memory_equal(mask->tokens, self->tokens,
                        (mask->token_count - mask->draft_count) * sizeof(int32_t));
    for (size_t at = mask->token_count - mask->draft_count; at < mask->token_count; at++)
        assert_true(may_follow(mask->tokens[at - 1], mask->tokens[at]));
    assert_int_equal(mask->prompt_count, self->request.token_count);
    assert_int_equal(mask->token_count, mask->prompt_count + self->outputs + mask->draft_count);
    for (int32_t token = 0; token < MOCK_POISON_TOKEN; token++) {
        if (may_follow(mask->tokens[mask->token_count - 1], token))
            mask->allowed[token / 32] |= 1U << token % 32;
    }
    return MOERUN_OK;
}

static int32_t expected_token(const client *self, uint32_t position, uint32_t state)
{
    uint32_t states[MOCK_VOCABULARY] = {0};
    if (self->sampling.bias_count > 0)
        states[self->bias.token] = 1U << TOKEN_STATE_BIAS_SHIFT;
    for (uint32_t at = 0; at <= position; at++) {
        if (at < self->request.token_count)
            states[self->tokens[at]] |= TOKEN_STATE_IN_PROMPT;
        else
            states[self->tokens[at]]++;
    }
    bool adjusts = self->sampling.bias_count > 0 || self->sampling.presence_penalty != 0;
    int32_t token = mock_sample(state, (uint32_t)self->sampling.seed, adjusts ? states : NULL);
    while (self->request.mask && !may_follow(self->tokens[position], token))
        token = (token + 1) % MOCK_POISON_TOKEN;
    return token;
}

static void check_position(client *self, const moerun_event *event)
{
    uint32_t position = event->position;
    uint32_t state = mock_state(self->plan, self->tokens, position);
    if (event->kind == MOERUN_EVENT_TOKEN) {
        assert_int_equal(position + 1, self->request.token_count + self->outputs++);
        assert_int_equal(event->token, expected_token(self, position, state));
        self->tokens[position + 1] = event->token;
    } else {
        assert_int_equal(position, self->scores++);
        bool is_last = position + 1 == self->request.token_count;
        assert_int_equal(event->token, is_last ? -1 : self->tokens[position + 1]);
    }
    if (event->token >= 0)
        assert_true(event->logprob == mock_logprob(state, event->token));
    if (self->request.want_logits)
        assert_true(event->logits[5] == mock_logprob(state, 5));
    if (self->request.want_experts)
        assert_int_equal(event->experts[0], mock_expert(self->tokens[position]));
}

static void on_event(void *context, const moerun_event *event)
{
    client *self = context;
    assert_int_equal(self->done_count, 0);
    assert_int_equal(event->request, self->id);
    if (event->kind == MOERUN_EVENT_DONE) {
        self->done_count++;
        self->finish = event->finish;
        self->status = event->status;
        snprintf(self->message, sizeof self->message, "%s", event->message ? event->message : "");
    } else {
        check_position(self, event);
    }
    assert_int_equal(event->output_tokens, self->outputs);
    assert_true(event->cached_tokens < self->request.token_count);
    self->cached_tokens = event->cached_tokens;
    self->drafted_tokens = event->drafted_tokens;
    self->accepted_tokens = event->accepted_tokens;
}

void client_prepare(client *self, const mock_plan *plan, uint32_t seed, uint32_t prompt_tokens,
                    uint32_t max_tokens)
{
    *self = (client){
        .plan = plan,
        .sampling = {.size = sizeof self->sampling, .seeded = true, .seed = seed},
        .request = {.size = sizeof self->request,
                    .tokens = self->tokens,
                    .token_count = prompt_tokens,
                    .on_event = on_event,
                    .context = self,
                    .mask_context = self,
                    .sampling = &self->sampling,
                    .max_tokens = max_tokens,
                    .ignore_stop_tokens = true},
    };
    for (uint32_t at = 0; at < prompt_tokens; at++)
        self->tokens[at] = (int32_t)(mix_bits((uint64_t)seed << 32 | at) % MOCK_POISON_TOKEN);
}

uint32_t client_share(client *self, const client *other, uint32_t count)
{
    count = MOEC_MIN(count, other->request.token_count + other->outputs);
    count = MOEC_MIN(count, self->request.token_count);
    memcpy(self->tokens, other->tokens, count * sizeof *self->tokens);
    return count;
}

void client_submit(client *self, moerun_engine *engine)
{
    moerun_error error;
    if (moerun_submit(engine, &self->request, &self->id, &error) != MOERUN_OK)
        fail_msg("%s", error.message);
}

moerun_statistics statistics_of(moerun_engine *engine)
{
    moerun_statistics statistics = {.size = sizeof statistics};
    moerun_read_statistics(engine, &statistics);
    return statistics;
}
