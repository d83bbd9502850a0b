/* A checkpoint's own head for multi-token prediction. Its layers are the family's, and it shares
 * the target's embedding and head. */
#include "compiler/families/draft.h"

static bool has_tensor(decoder *target, const char *name)
{
    if (!target->family->mtp->is_further_layer)
        return checkpoint_has(target->loader.weights, name);
    decoder further = *target;
    further.layer = target->shape.layers;
    return decoder_has_tensor(&further, name);
}

bool mtp_is_promised(decoder *target)
{
    const mtp_head *head = target->family->mtp;
    if (!head)
        return false;
    /* Shards are chosen from what a build on random weights looks for, and some configs do not say
     * that there is a head. */
    for (const char *const *name = head->tensors; *name; name++)
        has_tensor(target, *name);
    return has_tensor(target, head->tensors[0]) ||
           config_integer(target->config, head->count_key, 0, 0, DECODER_MAX_LAYERS) > 0;
}

const char *mtp_build(draft_builder *self)
{
    decoder *own = &self->own;
    const model_family *family = own->family;
    if (family->mtp->is_further_layer)
        own->layer = own->shape.layers;
    else
        own->names.body = "mtp.";
    ir_id hidden = draft_start(self);
    ir_id embedded = ir_embed(own->graph, own->tables.embedding, 1);
    if (family->rope.theta > 0)
        own->angles = decoder_angles(own, family->rope, own->shape.head_size);
    ir_id normed = family->mtp->build(own, embedded, hidden);
    draft_end(self, (draft_ending){normed, normed, own->tables.head});
    draft_follow(self, draft_take_final(self));
    return "the last layer";
}
