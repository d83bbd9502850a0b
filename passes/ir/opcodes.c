/* A row for each opcode, after the checks of their widths. */
#include "passes/ir/opcodes.h"

/* The result is as wide as each input. */
static bool same_widths(const ir_widths *widths)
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

static bool embed_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->matrices[0]->columns;
}

static bool position_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->vectors[0];
}

static bool norm_fits(const ir_widths *widths)
{
    return same_widths(widths) && widths->vectors[0] == widths->outputs[0];
}

static bool head_norm_fits(const ir_widths *widths)
{
    int head_size = widths->as->head_norm.head_size;
    return same_widths(widths) && widths->vectors[0] == head_size &&
           is_whole_heads(widths->outputs[0], head_size);
}

static bool group_norm_fits(const ir_widths *widths)
{
    return norm_fits(widths) && is_whole_heads(widths->outputs[0], widths->as->head_norm.head_size);
}

static bool gated_rows_fit(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0] && widths->inputs[1] == 1;
}

static bool maps(const ir_matrix *matrix, int input_width, int output_width)
{
    return matrix->columns == input_width && matrix->rows == output_width;
}

static bool linear_fits(const ir_widths *widths)
{
    return maps(widths->matrices[0], widths->inputs[0], widths->outputs[0]);
}

static bool rotation_fits(const ir_widths *widths)
{
    int head_size = widths->as->rotate.head_size;
    return widths->inputs[0] == widths->outputs[0] && head_size == 2 * widths->inputs[1] &&
           is_whole_heads(widths->outputs[0], head_size);
}

static bool partial_rotation_fits(const ir_widths *widths)
{
    int head_size = widths->as->rotate.head_size;
    int rotated = widths->as->rotate.rotated;
    return widths->inputs[0] == widths->outputs[0] && rotated == 2 * widths->inputs[1] &&
           rotated < head_size && is_whole_heads(widths->outputs[0], head_size);
}

static bool recurrence_fits(const ir_widths *widths)
{
    const ir_recurrence *shape = &widths->as->recur;
    int columns = ir_recurrence_columns(shape);
    int width = shape->value_heads * shape->value_size;
    bool is_delta = shape->rule == RECUR_DELTA;
    bool is_gated = shape->norm_size > 0;
    return shape->taps > 0 && is_whole_heads(shape->value_heads, shape->key_heads) &&
           widths->inputs[RECUR_ROWS] == columns && widths->outputs[0] == width &&
           widths->inputs[RECUR_DECAY] == shape->value_heads &&
           widths->inputs[RECUR_STRENGTH] == (is_delta ? shape->value_heads : 0) &&
           widths->inputs[RECUR_GATE] == (is_gated ? width : 0) &&
           widths->vectors[RECUR_CONVOLUTION] == (shape->taps + 1) * columns &&
           widths->vectors[RECUR_HEAD_TERMS] == RECUR_TERMS * shape->value_heads &&
           (widths->vectors[RECUR_NORM] > 0) == is_gated &&
           widths->state->type.width == ir_recurrence_state_floats(shape);
}

static bool hadamard_fits(const ir_widths *widths)
{
    int head_size = widths->as->hadamard.head_size;
    return same_widths(widths) && is_whole_heads(widths->outputs[0], head_size) &&
           (head_size & (head_size - 1)) == 0;
}

static bool temper_fits(const ir_widths *widths)
{
    return same_widths(widths) && widths->as->temper.period > 0;
}

static int key_width(const ir_state *cache)
{
    return cache->heads * cache->type.width;
}

static bool append_fits(const ir_widths *widths)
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

static bool attend_fits(const ir_widths *widths)
{
    return same_widths(widths) && queries_fit(widths);
}

static bool head_linear_fits(const ir_widths *widths)
{
    const ir_matrix *matrix = widths->matrices[0];
    int rotated = widths->as->latent.rotated;
    return rotated == 2 * widths->inputs[1] && matrix->format == WEIGHT_BF16 && !matrix->has_bias &&
           widths->inputs[0] == matrix->experts * (matrix->columns + rotated) &&
           widths->outputs[0] == matrix->experts * (matrix->rows + rotated);
}

static bool append_latent_fits(const ir_widths *widths)
{
    int rotated = widths->as->latent.rotated;
    return widths->inputs[0] == widths->state->type.width && rotated == 2 * widths->inputs[1] &&
           widths->vectors[0] + rotated == widths->inputs[0] &&
           widths->inputs[2] == widths->outputs[0] && widths->vectors[1] == widths->outputs[0];
}

static bool attend_latent_fits(const ir_widths *widths)
{
    int size = widths->state->type.width;
    return is_whole_heads(widths->inputs[0], size) &&
           widths->outputs[0] == widths->inputs[0] / size * (size - widths->as->latent.rotated);
}

static bool append_index_fits(const ir_widths *widths)
{
    int size = widths->state->type.width;
    int rotated = widths->as->latent.rotated;
    return widths->inputs[0] == size && widths->vectors[0] == size && widths->vectors[1] == size &&
           rotated == 2 * widths->inputs[1] && rotated <= size;
}

static bool choose_keys_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->inputs[1] * widths->state->type.width &&
           widths->as->latent.rotated == 2 * widths->inputs[2];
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

static bool experts_fit(const ir_widths *widths)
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

static bool carry_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->state->type.width;
}

static bool select_fits(const ir_widths *widths)
{
    return widths->outputs[0] == widths->state->type.width;
}

static bool join_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->as->join.first_width &&
           widths->inputs[0] + widths->inputs[1] == widths->outputs[0];
}

static bool recall_fits(const ir_widths *widths)
{
    return same_widths(widths) && select_fits(widths);
}

static bool pick_fits(const ir_widths *widths)
{
    return widths->vectors[0] == 0 || widths->vectors[0] == widths->inputs[0];
}

static bool dispatch_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0] && widths->inputs[1] == widths->outputs[1];
}

static bool return_fits(const ir_widths *widths)
{
    return widths->inputs[0] == widths->outputs[0];
}

static bool qkv_fits(const ir_widths *widths)
{
    int keys = key_width(widths->state);
    return maps(widths->matrices[0], widths->inputs[0], widths->outputs[0]) &&
           maps(widths->matrices[1], widths->inputs[0], keys) &&
           maps(widths->matrices[2], widths->inputs[0], keys) && queries_fit(widths) &&
           widths->as->qkv.head_size == widths->state->type.width &&
           widths->as->qkv.head_size == 2 * widths->inputs[1];
}

static bool qkv_products_fit(const ir_widths *widths)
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

static bool linears_fit(const ir_widths *widths)
{
    for (int i = 0; i < IR_MAX_MATRICES; i++)
        if (widths->matrices[i] ? !maps(widths->matrices[i], widths->inputs[0], widths->outputs[i])
                                : widths->outputs[i] != 0)
            return false;
    return true;
}

static bool add_normed_fits(const ir_widths *widths)
{
    int width = widths->outputs[0];
    for (int i = 0; i < ADD_NORMED_MOST_STARTED; i++)
        if (widths->outputs[1 + i] != widths->vectors[ADD_NORMED_STARTED + i])
            return false;
    return same_widths(widths) && widths->vectors[ADD_NORMED_OUTER] == width &&
           widths->vectors[ADD_NORMED_FIRST] == widths->inputs[2] &&
           widths->vectors[ADD_NORMED_SECOND] == widths->inputs[2];
}

static bool finished_heads_fit(const ir_widths *widths)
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

static bool linear_glu_fits(const ir_widths *widths)
{
    return linear_fits(widths) && maps(widths->matrices[1], widths->inputs[0], widths->outputs[0]);
}

static bool select_linear_fits(const ir_widths *widths)
{
    return maps(widths->matrices[0], widths->state->type.width, widths->outputs[0]);
}

static const char *const scores[] = {"softmax", "sigmoid", "root_of_softplus", NULL};
static const char *const activations[] = {"swish", "gelu", "squared_relu", NULL};
static const char *const recurrence_rules[] = {"delta", "state_space", NULL};

/* NOLINTBEGIN(bugprone-macro-parentheses): these name members. */
#define INTEGER(member, name)                                                                      \
    {                                                                                              \
#name, offsetof(ir_attributes, member.name), ATTRIBUTE_INTEGER                             \
    }
#define FLOAT(member, name)                                                                        \
    {                                                                                              \
#name, offsetof(ir_attributes, member.name), ATTRIBUTE_FLOAT                               \
    }
#define CHOICE(member, name, names)                                                                \
    {                                                                                              \
#name, offsetof(ir_attributes, member.name), ATTRIBUTE_INTEGER, names                      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define GLU_ATTRIBUTES(member) FLOAT(member, alpha), FLOAT(member, limit), FLOAT(member, up_offset)
#define FINISHING_ATTRIBUTES                                                                       \
    FLOAT(attend, epsilon), INTEGER(attend, adjacent), INTEGER(attend.temper, period),             \
        FLOAT(attend.temper, factor), INTEGER(attend, hadamard)

const ir_opcode_row ir_opcodes[IR_OPCODES] = {
    [IR_EMBED] = {"embed", .outputs = {FORM_F32}, .matrices = 1,
                  .attributes = {FLOAT(embed, factor)}, .widths_agree = embed_fits,
                  .sharding = SHARD_TABLE, .reads_step = true, .starts_norm = true},

    [IR_POSITION] = {"position", .outputs = {FORM_ANGLES}, .vectors = 1,
                     .attributes = {FLOAT(position, factor)}, .widths_agree = position_fits,
                     .reads_step = true},

    [IR_NORM] = {"norm", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_ROWS}, .vectors = 1,
                 .attributes = {FLOAT(norm, epsilon)}, .widths_agree = norm_fits,
                 .row_kernel = ROW_KERNEL_BY_ROW},

    [IR_HEAD_NORM] = {"head_norm", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                      .vectors = 1,
                      .attributes = {INTEGER(head_norm, head_size), FLOAT(head_norm, epsilon)},
                      .widths_agree = head_norm_fits, .sharding = SHARD_BY_HEAD,
                      .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GROUP_NORM] = {"group_norm", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                       .vectors = 1,
                       .attributes = {INTEGER(head_norm, head_size), FLOAT(head_norm, epsilon)},
                       .widths_agree = group_norm_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_PERMUTE] = {"permute", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                    .vectors = 1, .widths_agree = norm_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_LINEAR] = {"linear", .inputs = {FORMS_OF_MATRIX_INPUT},
                   .outputs = {FORM_F32 | FORM_UNPADDED_F32}, .matrices = 1,
                   .widths_agree = linear_fits, .sharding = SHARD_LINEAR, .adds_residual = true,
                   .starts_norm = true},

    [IR_ROTATE] = {"rotate", .inputs = {FORMS_OF_NUMBERS, FORM_ANGLES},
                   .outputs = {FORMS_OF_NUMBERS}, .attributes = {INTEGER(rotate, head_size)},
                   .widths_agree = rotation_fits, .sharding = SHARD_BY_HEAD,
                   .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_ROTATE_ADJACENT] = {"rotate_adjacent", .inputs = {FORMS_OF_NUMBERS, FORM_ANGLES},
                            .outputs = {FORMS_OF_NUMBERS},
                            .attributes = {INTEGER(rotate, head_size)},
                            .widths_agree = rotation_fits, .sharding = SHARD_BY_HEAD,
                            .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_ROTATE_FIRST] = {"rotate_first", .inputs = {FORMS_OF_NUMBERS, FORM_ANGLES},
                         .outputs = {FORMS_OF_NUMBERS},
                         .attributes = {INTEGER(rotate, head_size), INTEGER(rotate, rotated)},
                         .widths_agree = partial_rotation_fits, .sharding = SHARD_BY_HEAD,
                         .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_HADAMARD] = {"hadamard", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .attributes = {INTEGER(hadamard, head_size)}, .widths_agree = hadamard_fits,
                     .sharding = SHARD_BY_HEAD, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_TEMPER] = {"temper", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                   .attributes = {INTEGER(temper, period), FLOAT(temper, factor)},
                   .widths_agree = temper_fits, .sharding = SHARD_BY_COLUMN,
                   .row_kernel = ROW_KERNEL_BY_COLUMN, .reads_step = true},

    [IR_APPEND] = {"append", .inputs = {FORM_F32, FORM_F32}, .state = IR_KEYS_AND_VALUES,
                   .widths_agree = append_fits, .sharding = SHARD_ATTENTION, .reads_step = true},

    [IR_ATTEND] = {"attend", .inputs = {FORM_BF16, FORMS_OF_FLOATS}, .optional_inputs = 1,
                   .outputs = {FORM_BF16}, .vectors = 1, .has_optional_vectors = true,
                   .state = IR_KEYS_AND_VALUES, .attributes = {FLOAT(attend, scale)},
                   .widths_agree = attend_fits, .sharding = SHARD_ATTENTION, .reads_step = true},

    [IR_HEAD_LINEAR] = {"head_linear", .inputs = {FORMS_OF_FLOATS | FORM_BF16, FORM_ANGLES},
                        .optional_inputs = 1, .outputs = {FORM_BF16}, .matrices = 1,
                        .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent)},
                        .widths_agree = head_linear_fits, .sharding = SHARD_LATENT},

    [IR_APPEND_LATENT] = {"append_latent",
                          .inputs = {FORMS_OF_FLOATS, FORM_ANGLES, FORMS_OF_FLOATS},
                          .optional_inputs = 1, .outputs = {FORM_BF16}, .optional_outputs = 1,
                          .vectors = 2, .has_optional_vectors = true, .state = IR_LATENTS,
                          .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent),
                                         FLOAT(latent, epsilon)},
                          .widths_agree = append_latent_fits, .reads_step = true},

    [IR_ATTEND_LATENT] = {"attend_latent", .inputs = {FORM_BF16, FORM_F32}, .optional_inputs = 1,
                          .outputs = {FORM_BF16}, .state = IR_LATENTS,
                          .attributes = {INTEGER(latent, rotated), FLOAT(latent, scale)},
                          .widths_agree = attend_latent_fits, .sharding = SHARD_LATENT,
                          .reads_step = true},

    [IR_APPEND_INDEX] = {"append_index", .inputs = {FORMS_OF_FLOATS, FORM_ANGLES}, .vectors = 2,
                         .state = IR_LATENTS,
                         .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent),
                                        FLOAT(latent, epsilon)},
                         .widths_agree = append_index_fits, .reads_step = true},

    [IR_CHOOSE_KEYS] = {"choose_keys", .inputs = {FORMS_OF_FLOATS, FORMS_OF_FLOATS, FORM_ANGLES},
                        .outputs = {FORM_F32}, .state = IR_LATENTS,
                        .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent)},
                        .widths_agree = choose_keys_fits, .reads_step = true},

    [IR_RECUR] = {"recur",
                  .inputs = {FORMS_OF_FLOATS, FORMS_OF_FLOATS, FORMS_OF_FLOATS, FORMS_OF_FLOATS},
                  .optional_inputs = 2, .outputs = {FORM_BF16}, .vectors = 3,
                  .has_optional_vectors = true, .state = IR_RECURRENT,
                  .attributes = {CHOICE(recur, rule, recurrence_rules), INTEGER(recur, key_heads),
                                 INTEGER(recur, value_heads), INTEGER(recur, key_size),
                                 INTEGER(recur, value_size), INTEGER(recur, taps),
                                 INTEGER(recur, grouped), INTEGER(recur, norm_size),
                                 FLOAT(recur, epsilon)},
                  .widths_agree = recurrence_fits, .reads_step = true},

    [IR_ADD] = {"add", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                .outputs = {FORMS_OF_NUMBERS}, .widths_agree = same_widths,
                .sharding = SHARD_AS_SUM, .row_kernel = ROW_KERNEL_BY_COLUMN, .starts_norm = true},

    [IR_MULTIPLY] = {"multiply", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .attributes = {FLOAT(multiply, factor)}, .widths_agree = same_widths,
                     .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_SOFT_CAP] = {"soft_cap", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .attributes = {FLOAT(soft_cap, limit)}, .widths_agree = same_widths,
                     .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GATE] = {"gate", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                 .outputs = {FORMS_OF_NUMBERS}, .widths_agree = same_widths,
                 .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GATE_ROWS] = {"gate_rows", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                      .outputs = {FORMS_OF_NUMBERS}, .widths_agree = gated_rows_fit,
                      .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GLU] = {"glu", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                .outputs = {FORMS_OF_NUMBERS}, .attributes = {GLU_ATTRIBUTES(glu)},
                .widths_agree = same_widths, .sharding = SHARD_BY_COLUMN,
                .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GELU_GLU] = {"gelu_glu", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                     .outputs = {FORMS_OF_NUMBERS}, .widths_agree = same_widths,
                     .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_SQUARED_RELU] = {"squared_relu", .inputs = {FORMS_OF_NUMBERS},
                         .outputs = {FORMS_OF_NUMBERS}, .widths_agree = same_widths,
                         .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_EXPERTS] = {"experts",
                    .inputs = {FORMS_OF_MATRIX_INPUT, FORM_UNPADDED_F32 | FORM_COLUMNS, FORM_BATCH,
                               FORMS_OF_FLOATS},
                    .optional_inputs = 2, .outputs = {FORM_F32}, .matrices = 6,
                    .optional_matrices = 3, .vectors = 2, .has_optional_vectors = true,
                    .attributes = {INTEGER(experts.rule, top_k),
                                   CHOICE(experts.rule, score, scores),
                                   INTEGER(experts.rule, normalised), FLOAT(experts.rule, scale),
                                   INTEGER(experts.rule, groups), INTEGER(experts.rule, top_groups),
                                   INTEGER(experts.rule, weighs_input), GLU_ATTRIBUTES(experts.glu),
                                   CHOICE(experts.glu, activation, activations),
                                   INTEGER(experts, moe_layer), INTEGER(experts, shared)},
                    .widths_agree = experts_fit, .sharding = SHARD_EXPERTS, .reads_step = true,
                    .adds_residual = true, .starts_norm = true},

    [IR_CARRY] = {"carry", .inputs = {FORMS_OF_ROWS}, .state = IR_CARRIED_ROWS,
                  .widths_agree = carry_fits, .reads_step = true},

    [IR_SELECT] = {"select", .outputs = {FORMS_OF_NUMBERS}, .state = IR_CARRIED_ROWS,
                   .widths_agree = select_fits, .row_kernel = ROW_KERNEL_BY_COLUMN,
                   .reads_step = true, .is_of_the_head = true},

    [IR_SAMPLE] = {"sample", .inputs = {FORM_UNPADDED_F32}, .reads_step = true,
                   .is_of_the_head = true},

    [IR_TAKE] = {"take", .outputs = {FORM_F32}, .state = IR_CARRIED_ROWS,
                 .widths_agree = select_fits, .reads_step = true},

    [IR_JOIN] = {"join", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                 .outputs = {FORMS_OF_NUMBERS}, .attributes = {INTEGER(join, first_width)},
                 .widths_agree = join_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_RECALL] = {"recall", .inputs = {FORM_F32}, .optional_inputs = 1, .outputs = {FORM_F32},
                   .state = IR_HIDDEN_STATES, .widths_agree = recall_fits, .reads_step = true},

    [IR_REMEMBER] = {"remember", .inputs = {FORM_F32}, .state = IR_HIDDEN_STATES,
                     .widths_agree = carry_fits, .reads_step = true},

    [IR_PICK] = {"pick", .inputs = {FORM_UNPADDED_F32}, .vectors = 1, .has_optional_vectors = true,
                 .widths_agree = pick_fits, .reads_step = true},

    [IR_ALL_REDUCE] = {"all_reduce", .inputs = {FORM_F32}, .outputs = {FORM_F32},
                       .widths_agree = same_widths},

    [IR_ALL_GATHER] = {"all_gather", .inputs = {FORM_UNPADDED_F32}, .outputs = {FORM_UNPADDED_F32},
                       .reads_step = true, .is_of_the_head = true},

    [IR_DISPATCH] = {"dispatch", .inputs = {FORMS_OF_MATRIX_INPUT, FORM_UNPADDED_F32},
                     .outputs = {FORMS_OF_MATRIX_INPUT, FORM_UNPADDED_F32, FORM_BATCH},
                     .widths_agree = dispatch_fits, .reads_step = true},

    [IR_RETURN] = {"return", .inputs = {FORM_F32, FORM_BATCH}, .outputs = {FORM_F32},
                   .attributes = {INTEGER(returned, moe_layer)}, .widths_agree = return_fits,
                   .reads_step = true},

    [IR_SEND] = {"send", .inputs = {FORM_F32}},

    [IR_RECEIVE] = {"receive", .outputs = {FORM_F32}},

    [IR_QKV] = {"qkv", .inputs = {FORMS_OF_MATRIX_INPUT, FORM_ANGLES}, .outputs = {FORM_BF16},
                .matrices = 3, .state = IR_KEYS_AND_VALUES, .attributes = {INTEGER(qkv, head_size)},
                .widths_agree = qkv_fits, .reads_step = true},

    [IR_QKV_PRODUCTS] = {"qkv_products", .inputs = {FORMS_OF_MATRIX_INPUT},
                         .outputs = {FORM_HEAD_PRODUCTS, FORM_COLUMNS}, .optional_outputs = 1,
                         .matrices = 4, .optional_matrices = 1,
                         .attributes = {INTEGER(qkv, head_size)}, .widths_agree = qkv_products_fit},

    [IR_FINISH_HEADS] = {"finish_heads", .inputs = {FORM_HEAD_PRODUCTS, FORM_ANGLES},
                         .optional_inputs = 1, .outputs = {FORM_BF16}, .vectors = 4,
                         .has_optional_vectors = true, .state = IR_KEYS_AND_VALUES,
                         .attributes = {FINISHING_ATTRIBUTES}, .widths_agree = finished_heads_fit,
                         .reads_step = true},

    [IR_FINISH_AND_ATTEND] = {"finish_and_attend",
                              .inputs = {FORM_HEAD_PRODUCTS, FORM_ANGLES, FORMS_OF_FLOATS},
                              .optional_inputs = 2, .outputs = {FORM_BF16}, .vectors = 4,
                              .has_optional_vectors = true, .state = IR_KEYS_AND_VALUES,
                              .attributes = {FLOAT(attend, scale), FINISHING_ATTRIBUTES},
                              .widths_agree = finished_heads_fit, .reads_step = true},

    [IR_LINEAR_GLU] = {"linear_glu", .inputs = {FORMS_OF_MATRIX_INPUT}, .outputs = {FORM_BF16},
                       .matrices = 2,
                       .attributes = {GLU_ATTRIBUTES(glu), CHOICE(glu, activation, activations)},
                       .widths_agree = linear_glu_fits},

    [IR_LINEARS] = {"linears", .inputs = {FORMS_OF_MATRIX_INPUT},
                    .outputs = {FORM_COLUMNS, FORM_COLUMNS, FORM_COLUMNS, FORM_COLUMNS},
                    .optional_outputs = 2, .matrices = 4, .optional_matrices = 2,
                    .widths_agree = linears_fit},

    [IR_ADD_NORMED] = {"add_normed", .inputs = {FORM_F32, FORM_F32, FORM_F32}, .optional_inputs = 1,
                       .outputs = {FORM_F32, FORM_NORMED, FORM_NORMED}, .optional_outputs = 2,
                       .vectors = 5, .has_optional_vectors = true,
                       .attributes = {FLOAT(add_normed, epsilon), FLOAT(add_normed, factor)},
                       .widths_agree = add_normed_fits, .starts_norm = true},

    [IR_SELECT_LINEAR] = {"select_linear", .outputs = {FORM_F32 | FORM_UNPADDED_F32}, .matrices = 1,
                          .state = IR_CARRIED_ROWS, .widths_agree = select_linear_fits,
                          .reads_step = true, .is_of_the_head = true},

    [IR_CONVERT] = {"convert", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                    .widths_agree = same_widths, .row_kernel = ROW_KERNEL_BY_COLUMN},
};
