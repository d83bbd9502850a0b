#include "runtime/engine/masks.h"

#include <stdlib.h>
#include <string.h>

static size_t mask_words(const mask_batch *self)
{
    return STEP_MASK_WORDS((size_t)self->vocabulary);
}

moec_status masks_open(mask_batch *self, uint32_t vocabulary, uint32_t head_rows, moec_error *err)
{
    *self = (mask_batch){.vocabulary = vocabulary, .count = head_rows};
    self->buffer = malloc(masks_bytes(self));
    return self->buffer ? MOEC_OK : moec_out_of_memory(err);
}

void masks_close(mask_batch *self)
{
    free(self->buffer);
}

size_t masks_bytes(const mask_batch *self)
{
    return sizeof *self->buffer + self->count * mask_words(self) * sizeof(uint32_t);
}

void masks_clear(mask_batch *self)
{
    self->count = 0;
    for (size_t row = 0; row < MOEC_COUNT(self->buffer->mask_of_row); row++)
        self->buffer->mask_of_row[row] = STEP_NO_MASK;
}

static bool allows_any(const uint32_t *allowed, uint32_t vocabulary)
{
    for (uint32_t word = 0; word < vocabulary / 32; word++) {
        if (allowed[word] != 0)
            return true;
    }
    uint32_t last_bits = vocabulary % 32;
    return last_bits > 0 && allowed[vocabulary / 32] << (32 - last_bits) != 0;
}

static uint32_t *mask_at(const mask_batch *self, uint32_t index)
{
    return (uint32_t *)(self->buffer + 1) + index * mask_words(self);
}

static moec_status add_mask(mask_batch *self, uint32_t head_row, const sequence *owner,
                            uint32_t draft_count, moec_error *err)
{
    moerun_mask mask = {
        .request = owner->id,
        .tokens = owner->tokens.ids,
        .token_count = owner->tokens.count,
        .prompt_count = owner->prompt_count,
        .allowed = mask_at(self, self->count),
        .word_count = mask_words(self),
        .draft_count = draft_count,
    };
    memset(mask.allowed, 0, mask.word_count * sizeof *mask.allowed);
    moerun_error reason = {"the mask callback failed"};
    moerun_status status = owner->request.mask(owner->request.mask_context, &mask, &reason);
    if (status != MOERUN_OK)
        return moec_fail(err, status, "%.*s", (int)sizeof reason.message - 1, reason.message);
    if (!allows_any(mask.allowed, self->vocabulary))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "the mask allows no token after %zu of output",
                         mask.token_count - mask.prompt_count);
    self->buffer->mask_of_row[head_row] = (int)self->count++;
    return MOEC_OK;
}

moec_status masks_add(mask_batch *self, uint32_t head_row, sequence *owner, moec_error *err)
{
    owner->mask_failure.token_count = 0;
    return add_mask(self, head_row, owner, 0, err);
}

static bool may_follow(const mask_batch *self, const sequence *owner, int32_t draft)
{
    bool is_allowed = mask_at(self, self->count - 1)[draft / 32] >> draft % 32 & 1;
    return is_allowed && !stops_has_token(&owner->stops, draft);
}

void masks_add_drafts(mask_batch *self, uint32_t head_row, sequence *owner, const int32_t *drafts,
                      uint32_t count)
{
    size_t true_count = owner->tokens.count;
    moec_error *cause = &owner->mask_failure.cause;
    for (uint32_t taken = 1; taken <= count && may_follow(self, owner, drafts[taken - 1]);
         taken++) {
        moec_status status = token_list_append(&owner->tokens, drafts[taken - 1], cause);
        if (status == MOEC_OK)
            status = add_mask(self, head_row + taken, owner, taken, cause);
        if (status != MOEC_OK) {
            owner->mask_failure.token_count = true_count + taken;
            owner->mask_failure.status = status;
            break;
        }
    }
    owner->tokens.count = true_count;
}
