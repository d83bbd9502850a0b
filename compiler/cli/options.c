#include "compiler/cli/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "passes/backends/table.h"

static const char SYNOPSIS[] =
    "Usage: moec compile MODEL -o PLAN [options]\n"
    "       moec inspect PLAN [--json]\n"
    "       moec fit MODEL --memory SIZE [--json] [options]\n"
    "       moec prepare MODEL [options]\n"
    "       moec list [--json]\n"
    "       moec remove MODEL [--download]\n"
    "       moec --help | --version\n"
    "\n"
    "compile turns a checkpoint into one file for moerun. inspect says what is in one.\n"
    "fit says from the config alone whether a model fits in SIZE (as 80G or 512M).\n"
    "prepare prints the path of a plan in the cache, and compiles it only the first time. It is\n"
    "what moerun MODEL calls. list shows those plans, and remove drops a model's.\n"
    "MODEL is a folder, org/name[@revision], or a short name such as gpt-oss-20b.\n";

static const char *const COMMAND_NAMES[] = {
    [COMMAND_COMPILE] = "compile", [COMMAND_PREPARE] = "prepare", [COMMAND_FIT] = "fit",
    [COMMAND_INSPECT] = "inspect", [COMMAND_LIST] = "list",       [COMMAND_REMOVE] = "remove",
};

enum {
    COMPILE = 1 << COMMAND_COMPILE,
    PREPARE = 1 << COMMAND_PREPARE,
    FIT = 1 << COMMAND_FIT,
    INSPECT = 1 << COMMAND_INSPECT,
    LIST = 1 << COMMAND_LIST,
    REMOVE = 1 << COMMAND_REMOVE,
};

static void list_targets(moec_bytes *out_names)
{
    bytes_append_text(out_names, "auto");
    for (size_t i = 0; i < moec_target_count; i++)
        bytes_format(out_names, ", %s", moec_targets[i].name);
}

static void list_backends(moec_bytes *out_names)
{
    for (size_t i = 0; i < moe_backend_count; i++)
        bytes_format(out_names, "%s%s", i > 0 ? ", " : "", moe_backends[i]->name);
}

static moec_status unknown_name(const char *kind, const char *name, void (*list)(moec_bytes *),
                                moec_error *err)
{
    moec_bytes known = {0};
    list(&known);
    moec_error_set(err, "unknown %s '%s'; choose from %s", kind, name, bytes_text(&known));
    bytes_free(&known);
    return MOEC_BAD_ARGUMENT;
}

static moec_status parse_target(const char *flag, const char *text, void *field, moec_error *err)
{
    (void)flag;
    const moec_target **target = field;
    *target = target_named(text);
    if (!*target && strcmp(text, "auto") != 0)
        return unknown_name("target", text, list_targets, err);
    return MOEC_OK;
}

static moec_status parse_backend(const char *flag, const char *text, void *field, moec_error *err)
{
    if (!moe_backend_named(text))
        return unknown_name("MoE backend", text, list_backends, err);
    return parse_text(flag, text, field, err);
}

static moec_status parse_weights(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const KINDS[] = {"random", NULL};
    int kind = 0;
    MOEC_TRY(parse_one_of(flag, text, KINDS, &kind, err));
    return parse_switch(flag, text, field, err);
}

static moec_status parse_activations(const char *flag, const char *text, void *field,
                                     moec_error *err)
{
    static const char *const WIDTHS[] = {"auto", "16", NULL};
    int width = 0;
    MOEC_TRY(parse_one_of(flag, text, WIDTHS, &width, err));
    *(bool *)field = width == 1;
    return MOEC_OK;
}

static moec_status parse_cache(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const TYPES[] = {"bf16", "fp8", NULL};
    int type = 0;
    MOEC_TRY(parse_one_of(flag, text, TYPES, &type, err));
    *(bool *)field = type == 1;
    return MOEC_OK;
}

static moec_status parse_sketch(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const CHOICES[] = {
        [SKETCH_IF_IT_WINS] = "auto", [SKETCH_ALWAYS] = "always", NULL};
    int choice = 0;
    MOEC_TRY(parse_one_of(flag, text, CHOICES, &choice, err));
    *(sketch_wish *)field = (sketch_wish)choice;
    return MOEC_OK;
}

/* fit answers for a compile and a load, so it takes the words of both programs. */
static moec_status parse_draft(const char *flag, const char *text, void *field, moec_error *err)
{
    compile_options *options = field;
    bool is_of_load =
        strcmp(text, "auto") == 0 || strcmp(text, "lookup") == 0 || strcmp(text, "off") == 0;
    if (is_of_load && options->command != COMMAND_FIT)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%s %s is an option of moerun; here it takes a model, mtp or none", flag,
                         text);
    if (is_of_load) {
        options->looks_up_drafts = strcmp(text, "lookup") == 0;
        options->leaves_out_draft = strcmp(text, "auto") != 0;
        return MOEC_OK;
    }
    options->draft_model = text;
    options->draft = strcmp(text, "none") == 0  ? DRAFT_WISH_NONE
                     : strcmp(text, "mtp") == 0 ? DRAFT_WISH_MTP
                                                : DRAFT_WISH_EAGLE;
    return MOEC_OK;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && memcmp(text, word, length) == 0;
}

static moec_status parse_quantise(const char *flag, const char *text, void *field, moec_error *err)
{
    precision_wishes *wishes = field;
    for (const char *rest = text;; rest++) {
        size_t length = strcspn(rest, ",");
        if (is_word(rest, length, "dense=8"))
            wishes->dense_bits = 8;
        else if (is_word(rest, length, "experts=8") && wishes->expert_bits != 4)
            wishes->expert_bits = 8;
        else if (is_word(rest, length, "experts=4") && wishes->expert_bits != 8)
            wishes->expert_bits = 4;
        else
            return moec_fail(err, MOEC_BAD_ARGUMENT,
                             "%s takes dense=8, one of experts=8 and experts=4, or both with a "
                             "comma between, not '%s'",
                             flag, text);
        rest += length;
        if (*rest == '\0')
            return MOEC_OK;
    }
}

static moec_status parse_layers(const char *flag, const char *text, void *field, moec_error *err)
{
    whole_option layers;
    MOEC_TRY(parse_count(flag, text, &layers, err));
    *(int *)field = (int)layers.value;
    return MOEC_OK;
}

static moec_status parse_ranks_up_to(const char *flag, const char *text, int limit,
                                     uint32_t *out_ranks, moec_error *err)
{
    whole_option ranks;
    MOEC_TRY(parse_whole_between(flag, text, 1, limit, &ranks, err));
    *out_ranks = (uint32_t)ranks.value;
    return MOEC_OK;
}

static moec_status parse_ranks(const char *flag, const char *text, void *field, moec_error *err)
{
    return parse_ranks_up_to(flag, text, PLAN_MAX_RANKS, field, err);
}

static moec_status parse_stages(const char *flag, const char *text, void *field, moec_error *err)
{
    return parse_ranks_up_to(flag, text, PLAN_MAX_STAGES, field, err);
}

/* Moves `*text` past the digits. 0 unless they give a number from 1 to `limit`. */
static int take_count(const char **text, int limit)
{
    if (!isdigit((unsigned char)**text))
        return 0;
    char *end = NULL;
    long long value = strtoll(*text, &end, 10);
    *text = end;
    return value <= limit ? (int)value : 0;
}

static moec_status parse_buckets_up_to(const char *flag, const char *text, int limit,
                                       bucket_list *out_list, moec_error *err)
{
    const char *rest = text;
    for (out_list->count = 0; out_list->count < MODULE_MAX_BUCKETS; rest++) {
        int rows = take_count(&rest, limit);
        if (rows == 0 || (*rest != ',' && *rest != '\0'))
            break;
        out_list->rows[out_list->count++] = rows;
        if (*rest == '\0')
            return MOEC_OK;
    }
    return moec_fail(err, MOEC_BAD_ARGUMENT,
                     "%s takes up to %d numbers from 1 to %d with commas between, not '%s'", flag,
                     MODULE_MAX_BUCKETS, limit, text);
}

static moec_status parse_decode_buckets(const char *flag, const char *text, void *field,
                                        moec_error *err)
{
    return parse_buckets_up_to(flag, text, STEP_MAX_SEQUENCES, field, err);
}

static moec_status parse_prefill_buckets(const char *flag, const char *text, void *field,
                                         moec_error *err)
{
    return parse_buckets_up_to(flag, text, MODULE_MAX_PREFILL_ROWS, field, err);
}

#define FIELD(name) offsetof(compile_options, name)

static const option_row OUTPUT_ROWS[] = {
    {"-o", "PLAN", parse_text, FIELD(output), "the file to write; also --output"},
    {"--output", "PLAN", parse_text, FIELD(output), NULL},
    {"--dry-run", NULL, parse_switch, FIELD(dry_run),
     "compile the kernels from the config, and write no plan"},
    {0},
};

static const option_row MODEL_ROWS[] = {
    {"--target", "NAME", parse_target, FIELD(module.target),
     "auto (the default) takes the GPU that is present, else cpu"},
    {"--weights", "random", parse_weights, FIELD(random_weights),
     "seeded weights; needs only config.json"},
    {"--layers", "N", parse_layers, FIELD(layers), "only the first N layers"},
    {"--decode-buckets", "1,2,4", parse_decode_buckets, FIELD(module.decode_buckets),
     "numbers of sequences to build decode steps for"},
    {"--prefill-buckets", "64,512", parse_prefill_buckets, FIELD(module.prefill_buckets),
     "numbers of tokens to build prefill steps for"},
    {"--moe-backend", "NAME", parse_backend, FIELD(module.moe_backend),
     "this backend for every layer, or fail"},
    {"--activations", "auto|16", parse_activations, FIELD(module.keeps_16_bits),
     "16 never quantises activations"},
    {"--quantise", "dense=8,experts=8|4", parse_quantise, FIELD(precision),
     "round wider matrices to integers; either part or both"},
    {"--quantize", "dense=8,experts=8|4", parse_quantise, FIELD(precision), NULL},
    {"--kv", "bf16|fp8", parse_cache, FIELD(precision.fp8_cache),
     "fp8 halves the cache of the layers with full attention"},
    {"--draft", "MODEL|mtp|none", parse_draft, 0,
     "an EAGLE-3 draft model; default: the checkpoint's MTP head, if it has one. fit also takes "
     "moerun's auto, lookup and off"},
    {"--sketch", "auto|always", parse_sketch, FIELD(module.sketch),
     "always gives even a small head its sketch, or fails"},
    {"--no-fuse", NULL, parse_switch, FIELD(module.no_fusion),
     "run every operation as its plain kernel"},
    {"--tp", "N", parse_ranks, FIELD(module.split.sizes[PLAN_AXIS_TENSOR]),
     "split each matrix over N GPUs"},
    {"--pp", "N", parse_stages, FIELD(module.split.sizes[PLAN_AXIS_STAGE]),
     "split the layers into N stages"},
    {"--dp", "N", parse_ranks, FIELD(module.split.sizes[PLAN_AXIS_REPLICA]),
     "N replicas, which run different requests"},
    {"--ep", NULL, parse_switch, FIELD(spreads_experts),
     "spread whole experts over the tp x dp GPUs of a stage"},
    {"--dump", "DIR", parse_text, FIELD(module.dump_folder),
     "write the IR after each pass, and each kernel's source"},
    {"--nvrtc", "PATH", parse_text, FIELD(nvrtc_path), "the NVRTC library to compile kernels with"},
    {"--tune", "KERNEL.CONSTANT=VALUE,...", parse_text, FIELD(module.overrides),
     "replace constants that moec would choose"},
    {0},
};

static const option_row AUTOTUNE_ROWS[] = {
    {"--autotune", NULL, parse_switch, FIELD(autotunes),
     "time other tiles and MoE backends on the GPU that is present"},
    {0},
};

static const option_row TUNING_FILE_ROWS[] = {
    {"--save-tuning", "FILE", parse_text, FIELD(saved_tuning_path),
     "write what --autotune has found"},
    {"--tuning", "FILE", parse_text, FIELD(tuning_path),
     "compile for the card in such a file, with its findings"},
    {0},
};

static const option_row REPORT_ROWS[] = {
    {"--json", NULL, parse_switch, FIELD(json), "answer in JSON"},
    {0},
};

static const option_row REMOVE_ROWS[] = {
    {"--download", NULL, parse_switch, FIELD(removes_download),
     "also its files in the Hugging Face cache, which other tools share"},
    {0},
};

static const option_group GROUPS[] = {
    {"compile", COMPILE | FIT, OUTPUT_ROWS},
    {"compile, for tuning", COMPILE, TUNING_FILE_ROWS, .owners = "moec compile"},
    {"compile and prepare", COMPILE | PREPARE, AUTOTUNE_ROWS},
    {"compile, prepare and fit", COMPILE | PREPARE | FIT, MODEL_ROWS},
    {"fit also takes these options of moerun", FIT, SIZING_OPTION_ROWS, .offset = FIELD(sizing),
     .owners = "moerun and of moec fit"},
    {"fit, inspect and list", FIT | INSPECT | LIST, REPORT_ROWS},
    {"remove", REMOVE, REMOVE_ROWS},
};

static moec_status take_model(const char *text, void *context, moec_error *err)
{
    compile_options *options = context;
    if (!*text)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "an argument is empty");
    if (options->command == COMMAND_LIST)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "list takes no argument, such as '%s'", text);
    if (options->model)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "unexpected argument '%s' after '%s'", text,
                         options->model);
    options->model = text;
    return MOEC_OK;
}

static const option_table TABLE = {
    .program = "moec",
    .command_names = COMMAND_NAMES,
    .groups = GROUPS,
    .group_count = MOEC_COUNT(GROUPS),
    .takes_short_forms = true,
    .refuses_empty_values = true,
    .take_operand = take_model,
};

model_request model_request_for(const compile_options *options, const char *folder,
                                checkpoint *weights)
{
    return (model_request){
        .folder = folder,
        .weights = weights,
        .layers = options->layers,
        .has_tensor_shares = split_size(&options->module.split, PLAN_AXIS_TENSOR) > 1,
        .precision = options->precision,
        .draft = {options->draft, module_forbids_drafts(&options->module), options->model},
    };
}

void print_usage(void)
{
    moec_bytes targets = {0};
    moec_bytes backends = {0};
    list_targets(&targets);
    list_backends(&backends);
    fputs(SYNOPSIS, stdout);
    option_table_print(&TABLE, ~0U, stdout);
    printf("\nTargets: %s\nMoE backends: %s\n", bytes_text(&targets), bytes_text(&backends));
    bytes_free(&targets);
    bytes_free(&backends);
}

static moec_status finish_split(plan_split *split, bool spreads_experts, moec_error *err)
{
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++)
        split->sizes[axis] = split_size(split, axis);
    /* A stage of one rank has all the experts anyway. */
    split->spreads_experts = spreads_experts && split_stride(split, PLAN_AXIS_STAGE) > 1;
    if (split_ranks(split) > PLAN_MAX_RANKS)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "--tp, --dp and --pp multiply to %u ranks, and the limit is %d",
                         split_ranks(split), PLAN_MAX_RANKS);
    return MOEC_OK;
}

static sizing_wishes wishes_from(const compile_options *options)
{
    const sizing_options *sizing = &options->sizing;
    return (sizing_wishes){
        .memory = sizing->memory.value,
        .context = (uint32_t)sizing->context.value,
        .sequences = (uint32_t)sizing->max_sequences.value,
        .step_tokens = (uint32_t)sizing->max_step_tokens.value,
        .cache_tokens = sizing->cache_tokens.value,
        .for_prefix_cache = !sizing->no_prefix_cache,
        .for_sketch = !sizing->no_sketch,
        .looks_up_drafts = options->looks_up_drafts,
        .takes_draft_model = !options->leaves_out_draft,
        .draft_tokens = (uint32_t)sizing->draft_tokens.value,
        .host_memory = sizing->host_memory.value,
        .expert_slots = (uint32_t)sizing->expert_slots.value,
    };
}

static moec_status finish_fit(compile_options *options, moec_error *err)
{
    if (!options->sizing.memory.given)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "fit needs --memory SIZE, such as 80G");
    if (options->sizing.memory_fraction > 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "fit answers for any machine, so its --memory is a size such as 80G, and "
                         "no percentage");
    options->wishes = wishes_from(options);
    return MOEC_OK;
}

static moec_status check_output(const compile_options *options, moec_error *err)
{
    if (options->dry_run)
        return MOEC_OK;
    if (!options->output)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "compile needs -o PLAN, the file to write");
    if (strcmp(options->output, "-") == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "-o needs a file: a plan cannot go to a pipe");
    return MOEC_OK;
}

static moec_status check_tuning(const compile_options *options, moec_error *err)
{
    if (options->saved_tuning_path && !options->autotunes)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--save-tuning needs --autotune");
    if (options->autotunes && (options->tuning_path || options->dry_run))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--autotune does not go with %s",
                         options->dry_run ? "--dry-run" : "--tuning");
    if ((options->autotunes || options->tuning_path) && split_ranks(&options->module.split) > 1)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "only a plan for one GPU can be tuned");
    return MOEC_OK;
}

static moec_status find_command(const char *name, command_kind *out_command, moec_error *err)
{
    if (!name)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "name a command: compile, inspect, fit, prepare, list or remove");
    for (size_t command = 0; command < MOEC_COUNT(COMMAND_NAMES); command++) {
        *out_command = (command_kind)command;
        if (strcmp(name, COMMAND_NAMES[command]) == 0)
            return MOEC_OK;
    }
    return moec_fail(err, MOEC_BAD_ARGUMENT, "unknown command '%s'", name);
}

moec_status parse_options(char *const *arguments, compile_options *out_options, moec_error *err)
{
    command_kind command = COMMAND_COMPILE;
    MOEC_TRY(find_command(arguments[0], &command, err));
    *out_options = (compile_options){
        .command = command, .arguments = arguments + 1, .draft = DRAFT_WISH_ANY_MTP};
    MOEC_TRY(option_table_parse(&TABLE, command, out_options->arguments, out_options, err));
    if (!out_options->model && command != COMMAND_LIST)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s needs a %s", COMMAND_NAMES[command],
                         command == COMMAND_INSPECT ? "PLAN" : "MODEL");
    MOEC_TRY(finish_split(&out_options->module.split, out_options->spreads_experts, err));
    MOEC_TRY(check_tuning(out_options, err));
    if (command == COMMAND_FIT)
        return finish_fit(out_options, err);
    return command == COMMAND_COMPILE ? check_output(out_options, err) : MOEC_OK;
}
