#include "passes/ir/widths.h"

/* The result is as wide as each input. */
bool same_widths(const ir_widths *widths)
{
    for (int i = 0; i < IR_MAX_OPERANDS; i++)
        if (widths->inputs[i] != 0 && widths->inputs[i] != widths->outputs[0])
            return false;
    return true;
}

static bool is_whole_heads(int width, int head_size)
{
    return head_size > 0 && width % head_size == 0;
}

bool embed_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->matrices[0]->columns;
}

bool token_fits(const ir_widths *widths)
{
    return widths->outputs[0] == 1;
}

bool position_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->vectors[0];
}

bool norm_fits(const ir_widths *widths)
{
    return same_widths(widths) && widths->vectors[0] == widths->outputs[0];
}

bool layer_norm_fits(const ir_widths *widths)
{
    return norm_fits(widths) && widths->vectors[1] == widths->outputs[0];
}

bool head_norm_fits(const ir_widths *widths)
{
    int head_size = widths->as->head_norm.head_size;
    return same_widths(widths) && widths->vectors[0] == head_size &&
           is_whole_heads(widths->outputs[0], head_size);
}

bool group_norm_fits(const ir_widths *widths)
{
    return norm_fits(widths) && is_whole_heads(widths->outputs[0], widths->as->head_norm.head_size);
}

bool gated_rows_fit(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0] && widths->inputs[1] == 1;
}

static bool maps(const ir_matrix *matrix, int input_width, int output_width)
{
    return matrix->columns == input_width && matrix->rows == output_width;
}

bool linear_fits(const ir_widths *widths)
{
    return maps(widths->matrices[0], widths->inputs[0], widths->outputs[0]);
}

bool rotation_fits(const ir_widths *widths)
{
    int head_size = widths->as->rotate.head_size;
    return widths->inputs[0] == widths->outputs[0] && head_size == 2 * widths->inputs[1] &&
           is_whole_heads(widths->outputs[0], head_size);
}

bool partial_rotation_fits(const ir_widths *widths)
{
    int head_size = widths->as->rotate.head_size;
    int rotated = widths->as->rotate.rotated;
    return widths->inputs[0] == widths->outputs[0] && rotated == 2 * widths->inputs[1] &&
           rotated <= head_size && is_whole_heads(widths->outputs[0], head_size);
}

bool recurrence_fits(const ir_widths *widths)
{
    const ir_recurrence *shape = &widths->as->recur;
    int columns = ir_recurrence_columns(shape);
    int width = shape->value_heads * shape->value_size;
    bool is_delta = shape->rule == RECUR_DELTA;
    bool is_gated = shape->norm_size > 0;
    return shape->taps > 0 && is_whole_heads(shape->value_heads, shape->key_heads) &&
           widths->inputs[RECUR_ROWS] == columns && widths->outputs[0] == width &&
           widths->inputs[RECUR_DECAY] == shape->value_heads * ir_recurrence_decays(shape) &&
           widths->inputs[RECUR_STRENGTH] == (is_delta ? shape->value_heads : 0) &&
           widths->inputs[RECUR_GATE] == (is_gated ? width : 0) &&
           widths->vectors[RECUR_CONVOLUTION] == (shape->taps + 1) * columns &&
           widths->vectors[RECUR_HEAD_TERMS] == RECUR_TERMS * shape->value_heads &&
           (widths->vectors[RECUR_NORM] > 0) == is_gated &&
           widths->state->type.width == ir_recurrence_state_floats(shape);
}

bool hadamard_fits(const ir_widths *widths)
{
    int head_size = widths->as->hadamard.head_size;
    return same_widths(widths) && is_whole_heads(widths->outputs[0], head_size) &&
           (head_size & (head_size - 1)) == 0;
}

bool temper_fits(const ir_widths *widths)
{
    return same_widths(widths) && widths->as->temper.period > 0;
}

static int key_width(const ir_state *cache)
{
    return cache->heads * cache->type.width;
}

bool append_fits(const ir_widths *widths)
{
    return widths->inputs[0] == key_width(widths->state) && widths->inputs[1] == widths->inputs[0];
}

/* Each key head serves as many query heads, and each of those has a sink if any has. */
static bool queries_fit(const ir_widths *widths)
{
    int sinks = widths->vectors[ATTENTION_SINKS];
    return is_whole_heads(widths->outputs[0], key_width(widths->state)) &&
           (sinks == 0 || sinks * widths->state->type.width == widths->outputs[0]);
}

bool attend_fits(const ir_widths *widths)
{
    return same_widths(widths) && queries_fit(widths);
}

bool head_linear_fits(const ir_widths *widths)
{
    const ir_matrix *matrix = widths->matrices[0];
    int rotated = widths->as->latent.rotated;
    return rotated == 2 * widths->inputs[1] && matrix->format == WEIGHT_BF16 && !matrix->has_bias &&
           widths->inputs[0] == matrix->experts * (matrix->columns + rotated) &&
           widths->outputs[0] == matrix->experts * (matrix->rows + rotated);
}

bool group_linear_fits(const ir_widths *widths)
{
    const ir_matrix *matrix = widths->matrices[0];
    return widths->inputs[0] == matrix->experts * matrix->columns &&
           widths->outputs[0] == matrix->experts * matrix->rows;
}

bool append_latent_fits(const ir_widths *widths)
{
    int rotated = widths->as->latent.rotated;
    return widths->inputs[0] == widths->state->type.width && rotated == 2 * widths->inputs[1] &&
           widths->vectors[0] + rotated == widths->inputs[0] &&
           widths->inputs[2] == widths->outputs[0] && widths->vectors[1] == widths->outputs[0];
}

static bool latent_heads_fit(const ir_widths *widths, int rotated)
{
    int size = widths->state->type.width;
    return is_whole_heads(widths->inputs[0], size) &&
           widths->outputs[0] == widths->inputs[0] / size * (size - rotated);
}

bool attend_latent_fits(const ir_widths *widths)
{
    return latent_heads_fit(widths, widths->as->latent.rotated);
}

static bool turn_fits(ir_turn turn, int pairs, int size)
{
    return turn.rotated == 2 * pairs && turn.first >= 0 && turn.first + turn.rotated <= size;
}

bool append_entry_fits(const ir_widths *widths)
{
    const ir_entry *entry = &widths->as->entry;
    const ir_state *history = widths->other_state;
    int size = widths->state->type.width;
    int stride = widths->state->stride;
    int halves = 1 + entry->overlaps;
    int logits = widths->inputs[1];
    bool is_kept = history ? history->type.width == widths->inputs[0] + logits &&
                                 history->window >= halves * stride
                           : halves * stride == 1;
    return is_kept && widths->inputs[0] == halves * size &&
           (logits == 0 || logits == widths->inputs[0]) &&
           widths->vectors[ENTRY_POSITION_BIAS] == stride * logits &&
           (widths->vectors[ENTRY_NORM] == 0 || widths->vectors[ENTRY_NORM] == size) &&
           turn_fits(entry->turn, widths->vectors[ENTRY_FREQUENCIES], size);
}

bool choose_keys_fits(const ir_widths *widths)
{
    const ir_choice *choice = &widths->as->choice;
    int size = widths->state->type.width;
    int heads = widths->inputs[0] / size;
    bool lists_fit = choice->by_head ? widths->state->stride == 1 && widths->inputs[2] == 0 &&
                                           is_whole_heads(widths->outputs[0], heads)
                                     : widths->state->stride == choice->blocks.size;
    return lists_fit && is_whole_heads(widths->inputs[0], size) &&
           (widths->inputs[2] == 0 || widths->inputs[2] == heads) &&
           turn_fits(choice->turn, widths->inputs[1], size);
}

bool attend_chosen_fits(const ir_widths *widths)
{
    const ir_sparse *sparse = &widths->as->sparse;
    int lists = sparse->by_head ? sparse->first_list + widths->state->heads : 1;
    return widths->inputs[0] == widths->outputs[0] && queries_fit(widths) &&
           sparse->blocks.size > 0 && widths->inputs[1] >= lists * sparse->count;
}

bool attend_chosen_latents_fits(const ir_widths *widths)
{
    const ir_sparse *sparse = &widths->as->sparse;
    return latent_heads_fit(widths, sparse->rotated) && sparse->blocks.size > 0 &&
           widths->inputs[1] == sparse->count;
}

bool attend_entries_fits(const ir_widths *widths)
{
    const ir_sparse *sparse = &widths->as->sparse;
    const ir_state *pooled = widths->other_state;
    int size = widths->state->type.width;
    int sinks = widths->vectors[ATTENTION_SINKS];
    bool is_pooled_alike = pooled ? pooled->type.width == size && pooled->window == 0 &&
                                        pooled->stride == sparse->blocks.size
                                  : sparse->blocks.size == 0 && sparse->count == 0;
    return is_pooled_alike && latent_heads_fit(widths, 0) && widths->state->window > 0 &&
           widths->inputs[1] == sparse->count && (sinks == 0 || sinks * size == widths->inputs[0]);
}

bool pinned_experts_fit(const ir_widths *widths)
{
    return gated_rows_fit(widths) && is_whole_heads(widths->vectors[0], widths->as->pin.top_k);
}

bool look_back_fits(const ir_widths *widths)
{
    int taps = widths->as->look_back.taps;
    return widths->inputs[0] == widths->state->type.width &&
           widths->outputs[0] == taps * widths->inputs[0] &&
           widths->state->window > (taps - 1) * widths->as->look_back.dilation;
}

bool summed_taps_fit(const ir_widths *widths)
{
    return widths->inputs[0] == widths->as->look_back.taps * widths->outputs[0] &&
           widths->vectors[0] == widths->inputs[0];
}

bool ngrams_fit(const ir_widths *widths)
{
    const ir_matrix *table = widths->matrices[0];
    int heads = (widths->inputs[0] - 1) * widths->as->ngrams.heads;
    return widths->outputs[0] == heads * table->columns &&
           widths->vectors[0] == 2 * (widths->inputs[0] + 2 * heads) &&
           (table->format == WEIGHT_BF16 || table->format == WEIGHT_FP8);
}

static bool are_streams(const ir_widths *widths, int whole, int stream)
{
    return stream > 0 && whole == widths->as->streams.count * stream;
}

bool repeat_fits(const ir_widths *widths)
{
    return are_streams(widths, widths->outputs[0], widths->inputs[0]);
}

static bool update_fits(const ir_widths *widths, int result)
{
    return are_streams(widths, result, widths->inputs[1]) && widths->inputs[0] == result &&
           widths->inputs[2] == ir_stream_weights(widths->as->streams.count);
}

static bool are_stream_weights(const ir_widths *widths, int weights)
{
    int count = widths->as->streams.count;
    return count <= IR_MAX_STREAMS && (weights == count || weights == ir_stream_weights(count));
}

bool weighed_streams_fit(const ir_widths *widths)
{
    int weights = widths->outputs[0];
    return are_stream_weights(widths, weights) &&
           is_whole_heads(widths->inputs[0], widths->as->streams.count) &&
           widths->vectors[STREAM_MATRIX] == weights * widths->inputs[0] &&
           widths->vectors[STREAM_TERMS] == 2 * weights &&
           (widths->inputs[1] + widths->outputs[1] == 0 || update_fits(widths, widths->outputs[1]));
}

bool joined_streams_fit(const ir_widths *widths)
{
    return are_streams(widths, widths->inputs[0], widths->outputs[0]) &&
           (widths->inputs[1] == 0 || are_stream_weights(widths, widths->inputs[1]));
}

bool updated_streams_fit(const ir_widths *widths)
{
    return update_fits(widths, widths->outputs[0]);
}

bool gated_streams_fit(const ir_widths *widths)
{
    return are_streams(widths, widths->inputs[0], widths->outputs[0]) &&
           widths->inputs[1] == widths->inputs[0];
}

bool injection_fits(const ir_widths *widths)
{
    return are_streams(widths, widths->inputs[0], widths->inputs[1]) &&
           widths->inputs[2] == widths->as->streams.count &&
           widths->outputs[0] == widths->inputs[0];
}

bool match_fits(const ir_widths *widths)
{
    return are_streams(widths, widths->inputs[0], widths->inputs[2]) &&
           widths->inputs[1] == widths->inputs[0] && widths->outputs[0] == widths->inputs[0];
}

static bool rule_fits(const ir_routing_rule *rule, int experts)
{
    if (rule->top_k < 1 || rule->top_k > experts)
        return false;
    return rule->groups == 0 || (experts % rule->groups == 0 && experts >= 2 * rule->groups &&
                                 rule->top_groups <= rule->groups &&
                                 rule->top_k <= rule->top_groups * (experts / rule->groups));
}

static bool shared_expert_fits(const ir_widths *widths)
{
    const ir_matrix *const *shared = widths->matrices + EXPERTS_SHARED_MATRICES;
    int middle = widths->as->experts.shared * widths->matrices[2]->columns;
    int gate = widths->inputs[EXPERTS_SHARED_GATE];
    if (middle == 0)
        return !shared[0] && gate == 0;
    return shared[0] && shared[1] && shared[2] && maps(shared[0], widths->inputs[0], middle) &&
           maps(shared[1], widths->inputs[0], middle) &&
           maps(shared[2], middle, widths->outputs[0]) && gate <= 1;
}

bool experts_fit(const ir_widths *widths)
{
    const ir_matrix *const *matrices = widths->matrices;
    int experts = widths->inputs[1];
    int middle = matrices[2]->columns;
    for (int i = 0; i < EXPERTS_SHARED_MATRICES; i++)
        if (ir_whole_matrix(matrices[i])->experts != experts ||
            (widths->vectors[i] != 0 && widths->vectors[i] != experts))
            return false;
    return maps(matrices[0], widths->inputs[0], middle) &&
           maps(matrices[1], widths->inputs[0], middle) &&
           matrices[2]->rows == widths->outputs[0] && shared_expert_fits(widths) &&
           rule_fits(&widths->as->experts.rule, experts);
}

bool carry_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->state->type.width;
}

bool select_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->state->type.width;
}

bool join_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->as->join.first_width &&
           widths->inputs[0] + widths->inputs[1] == widths->outputs[0];
}

bool recall_fits(const ir_widths *widths)
{
    return same_widths(widths) && select_fits(widths);
}

bool pick_fits(const ir_widths *widths)
{
    return widths->vectors[0] == 0 || widths->vectors[0] == widths->inputs[0];
}

bool dispatch_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0] && widths->inputs[1] == widths->outputs[1];
}

bool return_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0];
}

bool slice_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->as->slice.whole_width &&
           widths->as->slice.first + widths->outputs[0] <= widths->inputs[0];
}

bool qkv_fits(const ir_widths *widths)
{
    int keys = key_width(widths->state);
    return maps(widths->matrices[0], widths->inputs[0], widths->outputs[0]) &&
           maps(widths->matrices[1], widths->inputs[0], keys) &&
           maps(widths->matrices[2], widths->inputs[0], keys) && queries_fit(widths) &&
           widths->as->qkv.head_size == widths->state->type.width &&
           widths->as->qkv.head_size == 2 * widths->inputs[1];
}

bool qkv_products_fit(const ir_widths *widths)
{
    int rows = 0;
    for (int i = 0; i < 3; i++) {
        const ir_matrix *matrix = widths->matrices[i];
        if (matrix->columns != widths->inputs[0] ||
            !is_whole_heads(matrix->rows, widths->as->qkv.head_size))
            return false;
        rows += matrix->rows;
    }
    const ir_matrix *further = widths->matrices[3];
    return rows == widths->outputs[0] &&
           (further ? maps(further, widths->inputs[0], widths->outputs[1]) : !widths->outputs[1]);
}

bool linears_fit(const ir_widths *widths)
{
    for (int i = 0; i < IR_MAX_MATRICES; i++)
        if (widths->matrices[i] ? !maps(widths->matrices[i], widths->inputs[0], widths->outputs[i])
                                : widths->outputs[i] != 0)
            return false;
    return true;
}

bool add_normed_fits(const ir_widths *widths)
{
    int width = widths->outputs[0];
    for (int i = 0; i < ADD_NORMED_MOST_STARTED; i++)
        if (widths->outputs[1 + i] != widths->vectors[ADD_NORMED_STARTED + i])
            return false;
    return same_widths(widths) && widths->vectors[ADD_NORMED_OUTER] == width &&
           widths->vectors[ADD_NORMED_FIRST] == widths->inputs[2] &&
           widths->vectors[ADD_NORMED_SECOND] == widths->inputs[2];
}

bool finished_heads_fit(const ir_widths *widths)
{
    int head_size = widths->state->type.width;
    int norm = widths->vectors[ATTENTION_QUERY_NORM];
    return widths->inputs[0] == widths->outputs[0] + 2 * key_width(widths->state) &&
           2 * widths->inputs[1] <= head_size &&
           (widths->inputs[2] == 0 || widths->inputs[2] == widths->outputs[0]) &&
           (widths->vectors[ATTENTION_VALUE_NORM] == 0 ||
            widths->vectors[ATTENTION_VALUE_NORM] == norm) &&
           (norm == 0 || norm == head_size) && norm == widths->vectors[ATTENTION_KEY_NORM] &&
           queries_fit(widths);
}

bool linear_glu_fits(const ir_widths *widths)
{
    return linear_fits(widths) && maps(widths->matrices[1], widths->inputs[0], widths->outputs[0]);
}

bool select_linear_fits(const ir_widths *widths)
{
    return maps(widths->matrices[0], widths->state->type.width, widths->outputs[0]);
}
