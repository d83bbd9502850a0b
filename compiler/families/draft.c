#include "compiler/families/draft.h"

#include "runtime/base/numbers.h"

/* A draft cannot change the output, so it is made quick to read. Its head is most of its bytes, and
 * only has to rank the tokens. */
enum {
    LAYER_BITS = 8,
    HEAD_BITS = 4,
    HEAD_GROUP = 32, /* Four bits need a multiple of so many columns. */
};

static void append(draft_builder *self, ir_op op)
{
    op.layer = IR_NO_LAYER;
    ir_append(self->own.graph, ir_current(self->own.graph), op);
}

static ir_id append_yielding(draft_builder *self, ir_op op, int width)
{
    ir_graph *graph = self->own.graph;
    op.layer = IR_NO_LAYER;
    return ir_append_yielding(graph, ir_current(graph), op, (ir_type){IR_F32, width});
}

ir_id draft_start(draft_builder *self)
{
    ir_graph *graph = self->own.graph;
    int width = self->own.shape.hidden;
    graph->functions[graph->function_count++] = (ir_function){"draft", IR_DRAFT};
    self->hidden_states = ir_new_state(graph, (ir_state){IR_HIDDEN_STATES, {IR_F32, width}});
    return append_yielding(self, (ir_op){IR_RECALL, .state = self->hidden_states}, width);
}

void draft_end(draft_builder *self, draft_ending ending)
{
    decoder *own = &self->own;
    ir_graph *graph = own->graph;
    if (decoder_failed(own))
        return;
    if (weight_code_bits(ending.head->format) > HEAD_BITS && ending.head->columns % HEAD_GROUP == 0)
        own->config.reader->status =
            matrix_narrow(&graph->arena, HEAD_BITS, &ending.head, own->config.reader->err);
    append(self, (ir_op){IR_REMEMBER, {ending.hidden}, .state = self->hidden_states});
    ir_id logits = ir_linear(graph, ending.normed, ending.head);
    append(self, (ir_op){IR_PICK, {logits}, .vectors = {ending.tokens}});
    decoder_narrow(own, ir_current(graph), LAYER_BITS);
    ir_function follow = ir_blank_function(graph, ir_current(graph));
    follow.name = "follow";
    follow.role = IR_FOLLOW;
    graph->functions[graph->function_count++] = follow;
}

ir_id draft_take(draft_builder *self, int boundary)
{
    const decoder *target = self->target;
    if (decoder_failed(&self->own))
        return IR_NONE;
    ir_id value = target->boundaries[MOEC_MIN(boundary, target->built_layers)];
    int place = 0;
    while (place < self->carried_count && self->carried[place].value != value)
        place++;
    if (place == self->carried_count) {
        self->carried[self->carried_count++].value = value;
        self->carried[place].state = ir_new_state(
            target->graph, (ir_state){IR_CARRIED_ROWS, {IR_F32, target->shape.hidden}});
    }
    return append_yielding(self, (ir_op){IR_TAKE, .state = self->carried[place].state},
                           target->shape.hidden);
}

/* The body's own last norm is left for the head to finish, so it is done again here. */
ir_id draft_take_final(draft_builder *self)
{
    const decoder *target = self->target;
    ir_id last = draft_take(self, target->built_layers);
    return decoder_failed(&self->own)
               ? IR_NONE
               : ir_norm(target->graph, last, target->final_norm, (float)target->shape.epsilon);
}

void draft_follow(draft_builder *self, ir_id true_hidden)
{
    ir_graph *graph = self->own.graph;
    if (decoder_failed(&self->own))
        return;
    decoder_narrow(&self->own, ir_current(graph), LAYER_BITS);
    IR_FOR_EACH_OP (original, &graph->functions[ir_find_function(graph, IR_DRAFT)]) {
        ir_op op = *original;
        if (op.code == IR_RECALL)
            op.inputs[0] = true_hidden;
        if (op.code != IR_REMEMBER && op.code != IR_PICK)
            append(self, op);
    }
    append(self, (ir_op){IR_REMEMBER, {true_hidden}, .state = self->hidden_states});
    for (int i = 0; i < self->carried_count; i++)
        ir_append(graph, &graph->functions[ir_find_function(graph, IR_BODY)],
                  (ir_op){IR_CARRY,
                          {self->carried[i].value},
                          .state = self->carried[i].state,
                          .layer = IR_NO_LAYER});
}

static void drop_since(ir_graph *graph, int function_count, size_t state_count)
{
    while (graph->function_count > function_count)
        ir_free_function(&graph->functions[--graph->function_count]);
    graph->states.count = state_count;
}

/* A failure leaves the target's graph as it was. */
static moec_status add_draft(const decoder *target, const draft_request *request,
                             model_facts *facts, moec_error *err)
{
    ir_graph *graph = target->graph;
    int function_count = graph->function_count;
    size_t state_count = graph->states.count;
    config_reader reader = {.err = err};
    draft_builder self = {*target, target};
    self.own.config.reader = &reader;
    self.own.loader.settings.reader = &reader;
    self.own.is_draft = true;
    bool is_eagle = request->wish == DRAFT_WISH_EAGLE;
    const char *sources = is_eagle ? eagle_build(&self, request) : mtp_build(&self);
    config_reader_free(&reader);
    if (reader.status != MOEC_OK) {
        drop_since(graph, function_count, state_count);
        return reader.status;
    }
    facts->draft_name = is_eagle ? request->name : "mtp";
    facts->draft_sources = sources;
    return sources && !graph->lacks_memory ? MOEC_OK : moec_out_of_memory(err);
}

static void add_default_draft(decoder *target, const draft_request *request, model_facts *facts)
{
    if (!mtp_is_promised(target))
        return;
    moec_error cause;
    moec_status status = request->obstacle
                             ? moec_fail(&cause, MOEC_UNSUPPORTED, "%s", request->obstacle)
                             : add_draft(target, request, facts, &cause);
    if (status == MOEC_NO_MEMORY)
        target->config.reader->status = moec_out_of_memory(target->config.reader->err);
    else if (status != MOEC_OK)
        bytes_format(target->notices,
                     "the checkpoint's MTP head is left out, so nothing drafts: %s\n",
                     cause.message);
}

static moec_status add_named_draft(decoder *target, const draft_request *request,
                                   model_facts *facts, moec_error *err)
{
    if (request->obstacle)
        return moec_fail(err, MOEC_UNSUPPORTED, "this plan cannot draft: %s", request->obstacle);
    if (target->family->spread)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s has a residual of several streams, which no draft model can read; "
                         "moerun --draft lookup works",
                         target->family->model_type);
    if (request->wish == DRAFT_WISH_MTP && !mtp_is_promised(target))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "neither the config nor the weights that are at hand show an MTP head");
    return add_draft(target, request, facts, err);
}

void draft_build(decoder *target, const draft_request *request, model_facts *facts)
{
    config_reader *reader = target->config.reader;
    if (request->wish == DRAFT_WISH_ANY_MTP)
        add_default_draft(target, request, facts);
    if (request->wish <= DRAFT_WISH_ANY_MTP)
        return;
    reader->status = add_named_draft(target, request, facts, reader->err);
    if (reader->status != MOEC_OK)
        moec_error_prefix(reader->err, "--draft %s",
                          request->wish == DRAFT_WISH_MTP ? "mtp" : request->name);
}
