#include "runtime/engine/request/sequence.h"

#include <stdlib.h>

#include "runtime/base/allocation.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/engine/interface/boundary.h"

static moec_status read_prompt(const moerun_plan *plan, const moerun_request *request,
                               token_list *out_tokens, moec_error *err)
{
    int given = (request->chat != NULL) + (request->text != NULL) + (request->tokens != NULL);
    if (given > 1)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "a request takes one of chat, text and tokens");
    if (request->chat)
        return model_encode_chat(plan, request->chat, strlen(request->chat), out_tokens, err);
    if (request->text)
        return model_encode(plan, request->text, strlen(request->text), MOERUN_ADD_FRAMING,
                            out_tokens, err);
    for (size_t at = 0; request->tokens && at < request->token_count; at++)
        MOEC_TRY(token_list_append(out_tokens, request->tokens[at], err));
    return MOEC_OK;
}

static moec_status set_limits(sequence *self, uint32_t context, moec_error *err)
{
    const moerun_request *request = &self->request;
    size_t count = self->tokens.count;
    if (count == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "the prompt is empty");
    if (count > context)
        return moec_fail(err, MOEC_TOO_LONG,
                         "the prompt has %zu tokens, more than the context of %u", count, context);
    if (count == context && !request->score_only)
        return moec_fail(err, MOEC_TOO_LONG,
                         "the prompt has %zu tokens and leaves no room for an answer in the "
                         "context of %u",
                         count, context);
    self->prompt_count = (uint32_t)count;
    self->prefill_end = self->prompt_count - MOEC_MIN(request->stepwise_tokens, self->prompt_count);
    self->token_limit = context;
    if (request->max_tokens != 0 && request->max_tokens < context - count)
        self->token_limit = self->prompt_count + request->max_tokens;
    if (request->score_prompt)
        self->score_end = self->prompt_count - 1;
    if (request->score_only) {
        self->score_end = self->prompt_count;
        self->token_limit = self->prompt_count;
    }
    return MOEC_OK;
}

static moec_status open_parser(sequence *self, const moerun_plan *plan, moec_error *err)
{
    const moerun_request *request = &self->request;
    bool is_chat = request->chat || request->tokens_are_chat;
    if (is_chat)
        MOEC_TRY(model_need_chat(plan, err));
    if (!plan->tokens || request->score_only)
        return MOEC_OK;
    MOEC_TRY(reply_parser_open(is_chat ? plan->chat : NULL, plan->tokens, &self->parser, err));
    reply_parser_follow(self->parser, self->tokens.ids, self->tokens.count);
    if (request->chat)
        MOEC_TRY(reply_parser_read_request(self->parser, request->chat, err));
    else if (request->offers_tools)
        MOEC_TRY(reply_parser_expect_calls(self->parser, request->tools, err));
    if (request->skip_special_tokens)
        reply_parser_skip_special(self->parser);
    return MOEC_OK;
}

static moec_status read_salt(sequence *self, moec_error *err)
{
    const char *salt = self->request.cache_salt ? self->request.cache_salt : "";
    size_t size = strlen(salt);
    if (size > sizeof self->cache_salt)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "cache_salt has %zu bytes, more than the limit of %d", size,
                         MOERUN_MAX_SALT_BYTES);
    memcpy(self->cache_salt, salt, size);
    return MOEC_OK;
}

static moec_status prepare(sequence *self, const moerun_plan *plan, uint32_t context,
                           moec_error *err)
{
    const moerun_request *request = &self->request;
    if (!request->on_event)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "the request has no on_event callback");
    if (request->no_logprobs && request->top_logprobs > 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "the request has both no_logprobs and top_logprobs");
    MOEC_TRY(
        sampling_prepare(plan, request->sampling, request->top_logprobs, &self->sampling, err));
    MOEC_TRY(read_prompt(plan, request, &self->tokens, err));
    MOEC_TRY(model_check_ids(plan, self->tokens.ids, self->tokens.count, err));
    MOEC_TRY(set_limits(self, context, err));
    MOEC_TRY(read_salt(self, err));
    MOEC_TRY(stops_prepare(plan, request, &self->stops, err));
    if (request->min_tokens > 0)
        MOEC_TRY(sampling_ban(&self->sampling, &self->stops.tokens, err));
    return open_parser(self, plan, err);
}

moec_status sequence_create(const moerun_plan *plan, uint32_t context,
                            const moerun_request *request, sequence **out_sequence, moec_error *err)
{
    *out_sequence = NULL;
    sequence *self = calloc(1, sizeof *self);
    if (!self)
        return moec_out_of_memory(err);
    self->model = plan->file->model;
    self->slot = NO_SLOT;
    self->submitted_at = monotonic_seconds();
    moec_status status =
        boundary_read(request, "moerun_request", &self->request, sizeof self->request, err);
    if (status == MOEC_OK)
        status = prepare(self, plan, context, err);
    if (status != MOEC_OK) {
        sequence_free(self);
        return status;
    }
    self->request.chat = NULL;
    self->request.text = NULL;
    self->request.tokens = NULL;
    self->request.sampling = NULL;
    self->request.stop_texts = NULL;
    self->request.stop_tokens = NULL;
    self->request.cache_salt = NULL;
    self->request.tools = NULL;
    *out_sequence = self;
    return MOEC_OK;
}

void sequence_free(sequence *self)
{
    if (self->parser)
        reply_parser_close(self->parser);
    sampling_free(&self->sampling);
    stops_free(&self->stops);
    lookup_free(&self->lookup);
    token_list_free(&self->tokens);
    free(self);
}

uint32_t sequence_known_end(const sequence *self)
{
    if (self->request.score_only)
        return self->prompt_count;
    /* The last token that the limit allows is sampled but never fed back. */
    return MOEC_MIN((uint32_t)self->tokens.count + self->unread, self->token_limit - 1);
}

uint32_t sequence_draft_room(const sequence *self)
{
    const moerun_request *request = &self->request;
    uint32_t known = (uint32_t)self->tokens.count + self->unread;
    if (request->score_only || self->computed + 1 != known ||
        (request->mask && !request->mask_takes_drafts))
        return 0;
    /* The last row gives at most the last token. */
    int64_t room = (int64_t)self->token_limit - 1 - known - self->unsure;
    /* The bans on stop tokens are lifted for a whole step, so the next one must be sure to start
     * before they end. */
    int64_t banned = (int64_t)self->prompt_count + request->min_tokens - known;
    if (self->sampling.ban_count > 0 && banned > 0)
        room = MOEC_MIN(room, banned - self->unsure - 2);
    return (uint32_t)MOEC_MAX(room, 0);
}

void sequence_accept_draft(sequence *self)
{
    self->unread++;
    if (self->slot != NO_SLOT) {
        self->computed++;
        return;
    }
    /* It has been paused meanwhile. */
    self->prefill_end = MOEC_MAX(self->prefill_end, (uint32_t)self->tokens.count);
    self->paused_at = MOEC_MAX(self->paused_at, self->prefill_end);
}

static void send(const sequence *self, moerun_event *event)
{
    event->request = self->id;
    event->prompt_tokens = self->prompt_count;
    event->cached_tokens = self->cached_tokens;
    event->output_tokens = (uint32_t)self->tokens.count - self->prompt_count;
    event->queue_seconds = self->admitted_at > 0 ? self->admitted_at - self->submitted_at : 0;
    event->prefill_seconds =
        self->first_token_at > 0 ? self->first_token_at - self->admitted_at : 0;
    event->decode_seconds = self->last_token_at - self->first_token_at;
    event->gap_seconds = self->gap_seconds;
    event->verify_steps = self->verify_steps;
    event->drafted_tokens = self->drafted_tokens;
    event->accepted_tokens = self->accepted_tokens;
    self->request.on_event(self->request.context, event);
}

static void send_part(const sequence *self, reply_part part, const char *text, size_t size)
{
    static const moerun_event_kind KINDS[] = {
        [REPLY_CONTENT] = MOERUN_EVENT_CONTENT,
        [REPLY_REASONING] = MOERUN_EVENT_REASONING,
        [REPLY_TOOL_NAME] = MOERUN_EVENT_TOOL_NAME,
        [REPLY_TOOL_ARGUMENTS] = MOERUN_EVENT_TOOL_ARGUMENTS,
    };
    send(self, &(moerun_event){.kind = KINDS[part], .text = text, .text_size = size});
}

static void send_held(sequence *self, size_t size)
{
    if (size == 0)
        return;
    send_part(self, REPLY_CONTENT, self->stops.held.data, size);
    stops_release(&self->stops, size);
}

static void send_text(void *context, reply_part part, const char *text, size_t size)
{
    sequence *self = context;
    stop_rules *stops = &self->stops;
    if (stops->found_text)
        return;
    bool may_stop = self->tokens.count - self->prompt_count > self->request.min_tokens;
    if (part == REPLY_CONTENT && stops->texts.size > 0 && may_stop) {
        bytes_append(&stops->held, text, size);
        send_held(self, stops_scan(stops));
    } else {
        send_held(self, stops->held.size);
        send_part(self, part, text, size);
    }
}

static void send_outcome(const sequence *self, moerun_event_kind kind, int32_t token,
                         const position_outcome *outcome)
{
    bool has_logprob = kind == MOERUN_EVENT_TOKEN ? !self->request.no_logprobs : token >= 0;
    moerun_event event = {
        .kind = kind,
        .position = outcome->position,
        .token = token,
        .logprob = has_logprob ? outcome->result->logprob : 0,
        .top_count = MOEC_MIN(self->request.top_logprobs, self->model->vocabulary),
        .top_tokens = outcome->result->top_tokens,
        .top_logprobs = outcome->result->top_logprobs,
        .logits = self->request.want_logits ? outcome->logits : NULL,
        .experts = self->request.want_experts ? outcome->experts : NULL,
    };
    send(self, &event);
}

static sequence_verdict failed(moec_status status)
{
    return (sequence_verdict){.ended = true, .finish = MOERUN_FINISH_ERROR, .status = status};
}

static moec_status check_outcome(const sequence *self, const position_outcome *outcome,
                                 moec_error *err)
{
    int token = outcome->result->token;
    if (token >= 0 && (uint32_t)token < self->model->vocabulary)
        return MOEC_OK;
    return moec_fail(err, MOEC_DEVICE, "the logits at position %u are NaN or infinite",
                     outcome->position);
}

static void note_time_of_token(sequence *self)
{
    double now = monotonic_seconds();
    if (self->first_token_at == 0)
        self->first_token_at = now;
    else
        self->gap_seconds = now - self->last_token_at;
    self->last_token_at = now;
}

sequence_verdict sequence_take_token(sequence *self, const position_outcome *outcome,
                                     moec_error *err)
{
    int32_t token = outcome->result->token;
    self->unread--;
    if (self->mask_failure.token_count == self->tokens.count) {
        *err = self->mask_failure.cause;
        return failed(self->mask_failure.status);
    }
    moec_status status = check_outcome(self, outcome, err);
    if (status == MOEC_OK)
        status = token_list_append(&self->tokens, token, err);
    if (status != MOEC_OK)
        return failed(status);
    note_time_of_token(self);
    send_outcome(self, MOERUN_EVENT_TOKEN, token, outcome);
    if (stops_has_token(&self->stops, token))
        return (sequence_verdict){.ended = true, .finish = MOERUN_FINISH_STOP};
    uint64_t failures = allocation_failures();
    if (self->parser)
        status = reply_parser_push(self->parser, token, send_text, self, err);
    /* A call that there was no memory to parse looks malformed, and so has gone out as text. */
    if (allocation_failures() != failures)
        status = moec_out_of_memory(err);
    if (status == MOEC_OK)
        status = bytes_check(&self->stops.held, err);
    if (status != MOEC_OK)
        return failed(status);
    if (self->stops.found_text)
        return (sequence_verdict){.ended = true, .finish = MOERUN_FINISH_STOP};
    return (sequence_verdict){.ended = self->tokens.count == self->token_limit,
                              .finish = MOERUN_FINISH_LENGTH};
}

sequence_verdict sequence_take_score(sequence *self, const position_outcome *outcome,
                                     moec_error *err)
{
    moec_status status = check_outcome(self, outcome, err);
    if (status != MOEC_OK)
        return failed(status);
    uint32_t next = outcome->position + 1;
    bool is_last = next == self->prompt_count;
    send_outcome(self, MOERUN_EVENT_SCORE, is_last ? -1 : self->tokens.ids[next], outcome);
    return (sequence_verdict){.ended = is_last, .finish = MOERUN_FINISH_LENGTH};
}

void sequence_send_done(sequence *self, sequence_verdict verdict, const moec_error *cause)
{
    moec_error flush_error;
    if (self->parser && verdict.status == MOEC_OK) {
        uint64_t failures = allocation_failures();
        moec_status status = reply_parser_finish(self->parser, send_text, self, &flush_error);
        if (allocation_failures() != failures)
            status = moec_out_of_memory(&flush_error);
        if (status != MOEC_OK) {
            verdict = failed(status);
            cause = &flush_error;
        } else if (!self->stops.found_text) {
            send_held(self, self->stops.held.size);
        }
    }
    moerun_event event = {
        .kind = MOERUN_EVENT_DONE,
        .finish = verdict.finish,
        .stop_text = self->stops.found_text,
        .status = (moerun_status)verdict.status,
        .message = verdict.status == MOEC_OK ? NULL : cause->message,
    };
    send(self, &event);
}

bool sequence_suits_sketch(const sequence *self)
{
    /* With a larger top-k, so much of the true head would be read that the sketch gains little. */
    const int largest_top_k = 256;
    const step_slot *slot = &self->sampling.slot;
    if (!self->request.no_logprobs || self->request.want_logits)
        return false;
    if (slot->temperature == 0)
        return true;
    return slot->top_k > 0 ? slot->top_k <= largest_top_k : slot->top_p >= 1 && slot->min_p == 0;
}
