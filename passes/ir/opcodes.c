/* A row for each opcode. */
#include "passes/ir/opcodes.h"

#include "passes/ir/widths.h"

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
#define TURN_ATTRIBUTES(member)                                                                    \
    INTEGER(member, first), INTEGER(member, rotated), INTEGER(member, adjacent)
#define BLOCK_ATTRIBUTES(member) INTEGER(member, size), INTEGER(member, least_tail)
#define SPARSE_ATTRIBUTES                                                                          \
    FLOAT(sparse, scale), BLOCK_ATTRIBUTES(sparse.blocks), INTEGER(sparse, count)
#define FINISHING_ATTRIBUTES                                                                       \
    FLOAT(attend, epsilon), INTEGER(attend, adjacent), INTEGER(attend.temper, period),             \
        FLOAT(attend.temper, factor), INTEGER(attend, hadamard)

const ir_opcode_row ir_opcodes[IR_OPCODES] = {
    [IR_EMBED] = {"embed", .outputs = {FORM_F32}, .matrices = 1,
                  .attributes = {FLOAT(embed, factor)}, .widths_agree = embed_fits,
                  .sharding = SHARD_TABLE, .reads_step = true, .starts_norm = true},

    [IR_TOKEN] = {"token", .outputs = {FORM_F32}, .widths_agree = token_fits, .reads_step = true},

    [IR_POSITION] = {"position", .outputs = {FORM_ANGLES}, .vectors = 1,
                     .attributes = {FLOAT(position, factor)}, .widths_agree = position_fits,
                     .reads_step = true},

    [IR_NORM] = {"norm", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_ROWS}, .vectors = 1,
                 .attributes = {FLOAT(norm, epsilon)}, .widths_agree = norm_fits,
                 .row_kernel = ROW_KERNEL_BY_ROW},

    [IR_HEAD_NORM] = {"head_norm", .inputs = {FORMS_OF_NUMBERS | FORM_COLUMNS},
                      .outputs = {FORMS_OF_NUMBERS}, .vectors = 1,
                      .attributes = {INTEGER(head_norm, head_size), FLOAT(head_norm, epsilon)},
                      .widths_agree = head_norm_fits, .sharding = SHARD_BY_HEAD,
                      .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GROUP_NORM] = {"group_norm", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                       .vectors = 1,
                       .attributes = {INTEGER(head_norm, head_size), FLOAT(head_norm, epsilon)},
                       .widths_agree = group_norm_fits, .sharding = SHARD_BY_HEAD,
                       .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_LAYER_NORM] = {"layer_norm", .inputs = {FORMS_OF_NUMBERS | FORM_COLUMNS},
                       .outputs = {FORMS_OF_NUMBERS}, .vectors = 2,
                       .attributes = {FLOAT(norm, epsilon)}, .widths_agree = layer_norm_fits,
                       .row_kernel = ROW_KERNEL_BY_ROW},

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

    [IR_ROTATE_LAST] = {"rotate_last", .inputs = {FORMS_OF_NUMBERS, FORM_ANGLES},
                        .outputs = {FORMS_OF_NUMBERS},
                        .attributes = {INTEGER(rotate, head_size), INTEGER(rotate, rotated),
                                       INTEGER(rotate, backwards)},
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
                   .widths_agree = attend_fits, .sharding = SHARD_ATTENTION,
                   .only_reads_state = true, .reads_step = true},

    [IR_HEAD_LINEAR] = {"head_linear", .inputs = {FORMS_OF_FLOATS | FORM_BF16, FORM_ANGLES},
                        .optional_inputs = 1, .outputs = {FORM_BF16}, .matrices = 1,
                        .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent)},
                        .widths_agree = head_linear_fits, .sharding = SHARD_LATENT},

    [IR_GROUP_LINEAR] = {"group_linear", .inputs = {FORM_BF16}, .outputs = {FORM_UNPADDED_F32},
                         .matrices = 1, .widths_agree = group_linear_fits,
                         .sharding = SHARD_LATENT},

    [IR_APPEND_LATENT] = {"append_latent",
                          .inputs = {FORMS_OF_FLOATS, FORM_ANGLES, FORMS_OF_FLOATS},
                          .optional_inputs = 2, .outputs = {FORM_BF16}, .optional_outputs = 1,
                          .vectors = 2, .has_optional_vectors = true, .state = IR_LATENTS,
                          .attributes = {INTEGER(latent, rotated), INTEGER(latent, adjacent),
                                         FLOAT(latent, epsilon)},
                          .widths_agree = append_latent_fits, .reads_step = true},

    [IR_ATTEND_LATENT] = {"attend_latent", .inputs = {FORM_BF16}, .outputs = {FORM_BF16},
                          .state = IR_LATENTS,
                          .attributes = {INTEGER(latent, rotated), FLOAT(latent, scale)},
                          .widths_agree = attend_latent_fits, .sharding = SHARD_LATENT,
                          .only_reads_state = true, .reads_step = true},

    [IR_APPEND_ENTRY] = {"append_entry", .inputs = {FORMS_OF_FLOATS, FORMS_OF_FLOATS},
                         .optional_inputs = 1, .vectors = 3, .has_optional_vectors = true,
                         .state = IR_ENTRIES, .other_state = IR_ENTRIES,
                         .attributes = {TURN_ATTRIBUTES(entry.turn), INTEGER(entry, overlaps),
                                        FLOAT(entry, epsilon), FLOAT(entry, angle_factor)},
                         .widths_agree = append_entry_fits, .reads_step = true},

    [IR_CHOOSE_KEYS] = {"choose_keys", .inputs = {FORMS_OF_FLOATS, FORM_ANGLES, FORMS_OF_FLOATS},
                        .optional_inputs = 2, .outputs = {FORM_F32}, .state = IR_ENTRIES,
                        .attributes = {TURN_ATTRIBUTES(choice.turn),
                                       BLOCK_ATTRIBUTES(choice.blocks), INTEGER(choice, by_head)},
                        .widths_agree = choose_keys_fits, .only_reads_state = true,
                        .reads_step = true},

    [IR_ATTEND_CHOSEN] = {"attend_chosen", .inputs = {FORM_BF16, FORM_F32}, .outputs = {FORM_BF16},
                          .state = IR_KEYS_AND_VALUES,
                          .attributes = {SPARSE_ATTRIBUTES, INTEGER(sparse, by_head),
                                         INTEGER(sparse, first_list)},
                          .widths_agree = attend_chosen_fits, .sharding = SHARD_ATTENTION,
                          .only_reads_state = true, .reads_step = true},

    [IR_ATTEND_CHOSEN_LATENTS] =
        {"attend_chosen_latents", .inputs = {FORM_BF16, FORM_F32}, .outputs = {FORM_BF16},
         .state = IR_LATENTS, .attributes = {SPARSE_ATTRIBUTES, INTEGER(sparse, rotated)},
         .widths_agree = attend_chosen_latents_fits, .sharding = SHARD_LATENT,
         .only_reads_state = true, .reads_step = true},

    [IR_ATTEND_ENTRIES] = {"attend_entries", .inputs = {FORM_BF16, FORM_F32}, .optional_inputs = 1,
                           .outputs = {FORM_BF16}, .vectors = 1, .has_optional_vectors = true,
                           .state = IR_ENTRIES, .other_state = IR_ENTRIES,
                           .attributes = {SPARSE_ATTRIBUTES}, .widths_agree = attend_entries_fits,
                           .sharding = SHARD_LATENT, .only_reads_state = true, .reads_step = true},

    [IR_RECUR] = {"recur",
                  .inputs = {FORMS_OF_FLOATS, FORMS_OF_FLOATS, FORMS_OF_FLOATS, FORMS_OF_FLOATS},
                  .optional_inputs = 2, .outputs = {FORM_BF16}, .vectors = 3,
                  .has_optional_vectors = true, .state = IR_RECURRENT,
                  .attributes = {CHOICE(recur, rule, recurrence_rules), INTEGER(recur, key_heads),
                                 INTEGER(recur, value_heads), INTEGER(recur, key_size),
                                 INTEGER(recur, value_size), INTEGER(recur, taps),
                                 INTEGER(recur, grouped), INTEGER(recur, norm_size),
                                 FLOAT(recur, epsilon), INTEGER(recur, has_sigmoid_gate),
                                 FLOAT(recur, decay_floor)},
                  .widths_agree = recurrence_fits, .sharding = SHARD_RECURRENT, .reads_step = true},

    [IR_ADD] = {"add", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                .outputs = {FORMS_OF_NUMBERS}, .widths_agree = same_widths,
                .sharding = SHARD_AS_SUM, .row_kernel = ROW_KERNEL_BY_COLUMN, .starts_norm = true},

    [IR_MULTIPLY] = {"multiply", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .attributes = {FLOAT(multiply, factor)}, .widths_agree = same_widths,
                     .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_SOFT_CAP] = {"soft_cap", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .attributes = {FLOAT(soft_cap, limit)}, .widths_agree = same_widths,
                     .sharding = SHARD_BY_COLUMN, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GATE] = {"gate",
                 .inputs = {FORMS_OF_NUMBERS | FORM_COLUMNS, FORMS_OF_NUMBERS | FORM_COLUMNS},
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

    [IR_PIN_EXPERTS] = {"pin_experts", .inputs = {FORMS_OF_NUMBERS, FORM_F32},
                        .outputs = {FORMS_OF_NUMBERS}, .vectors = 1,
                        .attributes = {INTEGER(pin, top_k)}, .widths_agree = pinned_experts_fit,
                        .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_LOOK_BACK] = {"look_back", .inputs = {FORM_F32}, .outputs = {FORM_F32}, .state = IR_ENTRIES,
                      .attributes = {INTEGER(look_back, taps), INTEGER(look_back, dilation),
                                     FLOAT(look_back, fill)},
                      .widths_agree = look_back_fits, .reads_step = true},

    [IR_SUM_TAPS] = {"sum_taps", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                     .vectors = 1, .attributes = {INTEGER(look_back, taps)},
                     .widths_agree = summed_taps_fit, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_NGRAMS] = {"ngrams", .inputs = {FORM_F32}, .outputs = {FORM_F32}, .matrices = 1,
                   .vectors = 1, .attributes = {INTEGER(ngrams, heads), INTEGER(ngrams, end_token)},
                   .widths_agree = ngrams_fit, .sharding = SHARD_TABLE},

    [IR_REPEAT] = {"repeat", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORM_F32},
                   .attributes = {INTEGER(streams, count)}, .widths_agree = repeat_fits,
                   .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_WEIGH_STREAMS] = {"weigh_streams", .inputs = {FORM_F32, FORM_F32, FORM_F32},
                          .optional_inputs = 2, .outputs = {FORM_F32, FORM_F32},
                          .optional_outputs = 1, .vectors = 2,
                          .attributes = {INTEGER(streams, count), INTEGER(streams, iterations),
                                         FLOAT(streams, norm_epsilon), FLOAT(streams, epsilon)},
                          .widths_agree = weighed_streams_fit},

    [IR_JOIN_STREAMS] = {"join_streams", .inputs = {FORM_F32, FORM_F32}, .optional_inputs = 1,
                         .outputs = {FORM_F32}, .attributes = {INTEGER(streams, count)},
                         .widths_agree = joined_streams_fit, .starts_norm = true},

    [IR_UPDATE_STREAMS] = {"update_streams",
                           .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS, FORM_F32},
                           .outputs = {FORM_F32}, .attributes = {INTEGER(streams, count)},
                           .widths_agree = updated_streams_fit, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GATE_STREAMS] = {"gate_streams", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                         .outputs = {FORMS_OF_NUMBERS}, .attributes = {INTEGER(streams, count)},
                         .widths_agree = gated_streams_fit, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_INJECT] = {"inject",
                   .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS, FORMS_OF_NUMBERS | FORM_COLUMNS},
                   .outputs = {FORM_F32}, .attributes = {INTEGER(streams, count)},
                   .widths_agree = injection_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_GATE_BY_MATCH] = {"gate_by_match",
                          .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                          .outputs = {FORMS_OF_NUMBERS}, .attributes = {INTEGER(streams, count)},
                          .widths_agree = match_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_CARRY] = {"carry", .inputs = {FORMS_OF_ROWS}, .state = IR_CARRIED_ROWS,
                  .widths_agree = carry_fits, .reads_step = true},

    [IR_SELECT] = {"select", .outputs = {FORMS_OF_NUMBERS}, .state = IR_CARRIED_ROWS,
                   .widths_agree = select_fits, .row_kernel = ROW_KERNEL_BY_COLUMN,
                   .reads_step = true, .is_of_the_head = true},

    [IR_SAMPLE] = {"sample", .inputs = {FORM_UNPADDED_F32}, .reads_step = true,
                   .is_of_the_head = true},

    [IR_TAKE] = {"take", .outputs = {FORM_F32}, .state = IR_CARRIED_ROWS,
                 .widths_agree = select_fits, .only_reads_state = true, .reads_step = true},

    [IR_JOIN] = {"join", .inputs = {FORMS_OF_NUMBERS, FORMS_OF_NUMBERS},
                 .outputs = {FORMS_OF_NUMBERS}, .attributes = {INTEGER(join, first_width)},
                 .widths_agree = join_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

    [IR_RECALL] = {"recall", .inputs = {FORM_F32}, .optional_inputs = 1, .outputs = {FORM_F32},
                   .state = IR_HIDDEN_STATES, .widths_agree = recall_fits, .only_reads_state = true,
                   .reads_step = true},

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

    [IR_SLICE] = {"slice", .inputs = {FORMS_OF_NUMBERS}, .outputs = {FORMS_OF_NUMBERS},
                  .attributes = {INTEGER(slice, whole_width), INTEGER(slice, first)},
                  .widths_agree = slice_fits, .row_kernel = ROW_KERNEL_BY_COLUMN},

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
                    .outputs = {FORM_COLUMNS, FORM_COLUMNS, FORM_COLUMNS, FORM_COLUMNS,
                                FORM_COLUMNS},
                    .optional_outputs = 3, .matrices = 5, .optional_matrices = 3,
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
