#include "runtime/cli/options/options.h"

#include <string.h>

#include "runtime/cli/options/foreign_flags.h"
#include "runtime/server/cors.h"

static const char SYNOPSIS[] =
    "MODEL is a plan that moec compiled. It may also be a short name such as gpt-oss-20b, a Hub "
    "id\n"
    "or a checkpoint's folder, which moec then compiles once for this machine.\n"
    "\n"
    "moerun MODEL                chat in the terminal; piped input is one prompt\n"
    "moerun MODEL -p TEXT        answer one prompt\n"
    "moerun serve MODEL          OpenAI's and Anthropic's APIs over HTTP\n"
    "moerun batch MODEL          an OpenAI request per line in, a response per line out\n"
    "moerun tokenize MODEL       text on standard input -> ids\n"
    "moerun score MODEL          logits for --tokens, or the perplexity of a --text\n"
    "moerun bench MODEL          speed, beside what the memory's bandwidth allows\n"
    "moerun verify MODEL         every checksum, then the plan's known answers on this device\n"
    "moerun [COMMAND] --help | --version\n";

static const char *const COMMAND_NAMES[] = {
    [COMMAND_GENERATE] = "PLAN", [COMMAND_TOKENIZE] = "tokenize", [COMMAND_SCORE] = "score",
    [COMMAND_BATCH] = "batch",   [COMMAND_BENCH] = "bench",       [COMMAND_SERVE] = "serve",
    [COMMAND_VERIFY] = "verify",
};

enum {
    GENERATE = 1 << COMMAND_GENERATE,
    TOKENIZE = 1 << COMMAND_TOKENIZE,
    SCORE = 1 << COMMAND_SCORE,
    BATCH = 1 << COMMAND_BATCH,
    BENCH = 1 << COMMAND_BENCH,
    SERVE = 1 << COMMAND_SERVE,
    VERIFY = 1 << COMMAND_VERIFY,
    SAMPLERS = GENERATE | BATCH | BENCH | SERVE,
    ANY = SAMPLERS | TOKENIZE | SCORE | VERIFY,
};

static moec_status parse_port(const char *flag, const char *text, void *field, moec_error *err)
{
    return parse_whole_between(flag, text, 0, UINT16_MAX, field, err);
}

static moec_status parse_seed(const char *flag, const char *text, void *field, moec_error *err)
{
    return parse_whole_between(flag, text, 0, UINT64_MAX, field, err);
}

static moec_status parse_temperature(const char *flag, const char *text, void *field,
                                     moec_error *err)
{
    return parse_real_up_to(flag, text, 1000, field, err);
}

static moec_status parse_effort(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const EFFORTS[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max", NULL};
    int effort = 0;
    MOEC_TRY(parse_one_of(flag, text, EFFORTS, &effort, err));
    return parse_text(flag, text, field, err);
}

static moec_status parse_origins(const char *flag, const char *text, void *field, moec_error *err)
{
    if (*(const char **)field)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "give %s once, with commas between origins", flag);
    MOEC_TRY(cors_check_origins(text, err));
    return parse_text(flag, text, field, err);
}

static moec_status parse_log_style(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const STYLES[] = {
        [LOG_WORDS] = "words", [LOG_JSON] = "json", [LOG_OFF] = "off", NULL};
    int style = 0;
    MOEC_TRY(parse_one_of(flag, text, STYLES, &style, err));
    *(log_style *)field = (log_style)style;
    return MOEC_OK;
}

static moec_status parse_draft(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const SOURCES[] = {[MOERUN_DRAFT_AUTO] = "auto",
                                          [MOERUN_DRAFT_LOOKUP] = "lookup",
                                          [MOERUN_DRAFT_OFF] = "off",
                                          NULL};
    int source = 0;
    if (strcmp(text, "none") == 0 || strcmp(text, "mtp") == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s %s is an option of moec; here, use %s", flag,
                         text, strcmp(text, "none") == 0 ? "off" : "auto");
    if (parse_one_of(flag, text, SOURCES, &source, err) != MOEC_OK)
        return moec_fail(
            err, MOEC_BAD_ARGUMENT,
            "%s takes auto, lookup or off, not '%s'; a draft model is compiled in: run "
            "'moerun $(moec prepare MODEL --draft DRAFT)'",
            flag, text);
    *(moerun_draft *)field = (moerun_draft)source;
    return MOEC_OK;
}

static moec_status parse_routing(const char *flag, const char *text, void *field, moec_error *err)
{
    static const char *const KINDS[] = {"uniform", "text", NULL};
    int kind = 0;
    MOEC_TRY(parse_one_of(flag, text, KINDS, &kind, err));
    *(bool *)field = kind == 1;
    return MOEC_OK;
}

#define FIELD(name) offsetof(cli_options, name)

static const option_row GENERATE_ROWS[] = {
    {"-p", "TEXT", parse_text, FIELD(prompt), "the prompt"},
    {"--append-stdin", NULL, parse_switch, FIELD(append_stdin),
     "add standard input to the text of -p"},
    {"--system", "TEXT", parse_text, FIELD(system), "the system message"},
    {"--raw", NULL, parse_switch, FIELD(raw), "continue the text, without the chat template"},
    {"--json-schema", "FILE", parse_text, FIELD(json_schema), "hold the answer to a JSON schema"},
    {"--json", NULL, parse_switch, FIELD(json), "print the answer and its token ids as JSON"},
    {0},
};

static const option_row SERVE_ROWS[] = {
    {"--host", "ADDRESS", parse_text, FIELD(host), "default: 127.0.0.1"},
    {"--port", "N", parse_port, FIELD(port), "default: 8000; 0 takes a free one"},
    {"--api-key", "KEY", parse_text, FIELD(api_key),
     "or MOERUN_API_KEY; guards all but /health and the chat page"},
    {"--cors", "ORIGIN,...|*", parse_origins, FIELD(cors), "let pages from there use the server"},
    {"--log", "words|json|off", parse_log_style, FIELD(log),
     "a line for each request; default: words"},
    {"--vllm-metrics", NULL, parse_switch, FIELD(vllm_metrics),
     "also give the metrics under vLLM's names"},
    {"--max-queue", "N", parse_index, FIELD(max_queue), "how many sequences may wait"},
    {"--header-timeout", "SECONDS", parse_seconds, FIELD(header_timeout),
     "the time that a client has to send its headers"},
    {"--stall-timeout", "SECONDS", parse_seconds, FIELD(stall_timeout),
     "a longer step makes /health fail"},
    {0},
};

static const option_row RESPONSE_ROWS[] = {
    {"--model-name", "NAME", parse_text, FIELD(model_name), "what responses call the model"},
    {0},
};

static const option_row TEMPLATE_ROWS[] = {
    {"--reasoning-effort", "LEVEL", parse_effort, FIELD(reasoning_effort),
     "none, minimal, low, medium, high, xhigh or max, unless a request names its own"},
    {"--chat-template", "FILE", parse_text, FIELD(chat_template),
     "a Jinja template in place of the checkpoint's"},
    {"--chat-template-kwargs", "JSON", parse_text, FIELD(template_variables),
     "defaults for the template's variables"},
    {"--literal-template", NULL, parse_switch, FIELD(literal_template),
     "the checkpoint's template as it stands, with no correction"},
    {0},
};

static const option_row TOKENIZE_ROWS[] = {
    {"--chat", NULL, parse_switch, FIELD(chat), "the input is a chat request"},
    {0},
};

static const option_row SCORE_ROWS[] = {
    {"--tokens", "5,9,2|@FILE", parse_text, FIELD(tokens), "the ids to score"},
    {"--text", "FILE", parse_text, FIELD(text), "the text whose perplexity to measure"},
    {"--logits", "OUT", parse_text, FIELD(logits), "write each position's logits"},
    {"--routing", "OUT", parse_text, FIELD(routing), "write each position's experts"},
    {"--prefill", "N", parse_index, FIELD(prefill),
     "the first N tokens as a prompt, the rest one a step"},
    {"--copies", "N", parse_count, FIELD(copies),
     "N staggered copies at once, written one after another"},
    {"--json", NULL, parse_switch, FIELD(json), "print the perplexity as JSON"},
    {0},
};

static const option_row BENCH_ROWS[] = {
    {"--input", "N", parse_tokens, FIELD(input), "tokens in each prompt"},
    {"--output", "N", parse_tokens, FIELD(output), "tokens in each answer"},
    {"--concurrency", "N", parse_count, FIELD(concurrency), "requests at once"},
    {"--requests", "N", parse_count, FIELD(requests), "requests in all"},
    {"--turns", "N", parse_count, FIELD(turns),
     "conversations, whose later turns use the prefix cache"},
    {"--accept", "P", parse_fraction, FIELD(acceptance),
     "force each draft to stand with chance P, if those before it did"},
    {"--routing", "uniform|text", parse_routing, FIELD(text_routing),
     "text forces random weights to share experts as real text does"},
    {"--profile", NULL, parse_switch, FIELD(profile),
     "each kernel's time, bytes and share of the floor"},
    {"--trace", "FILE", parse_text, FIELD(trace), "write a timeline of the kernels, for Perfetto"},
    {"--json", NULL, parse_switch, FIELD(json), "print the figures as JSON"},
    {0},
};

static const option_row SAMPLING_ROWS[] = {
    {"--temperature", "T", parse_temperature, FIELD(temperature), "0 is greedy"},
    {"--top-k", "K", parse_index, FIELD(top_k), "only the K likeliest tokens; 0 for all"},
    {"--top-p", "P", parse_fraction, FIELD(top_p), "only the likeliest tokens that add up to P"},
    {"--min-p", "P", parse_fraction, FIELD(min_p),
     "only tokens at least P times as likely as the first"},
    {"--seed", "S", parse_seed, FIELD(seed), "the same seed gives the same answer"},
    {0},
};

static const option_row LENGTH_ROWS[] = {
    {"-n", "N", parse_tokens, FIELD(max_tokens),
     "at most N tokens in an answer, reasoning included"},
    {0},
};

static const option_row LOADING_ROWS[] = {
    {"--draft", "auto|lookup|off", parse_draft, FIELD(draft),
     "guess tokens with the plan's draft model, if any, or from the sequence's own text"},
    {"--device", "N", parse_index, FIELD(device),
     "the GPU. A plan with several ranks takes GPUs from this one on, or runs under torchrun, srun "
     "or mpirun"},
    {"--share-device", NULL, parse_switch, FIELD(share_device),
     "all ranks on one GPU, to try a plan out; needs --memory"},
    {"--threads", "N", parse_count, FIELD(threads), "for a plan that runs on the CPU"},
    {"--no-dependent-launch", NULL, parse_switch, FIELD(no_dependent_launch),
     "start no kernel before the last has ended"},
    {0},
};

static const option_row PROGRAM_ROWS[] = {
    {"-h", NULL, parse_switch, FIELD(help), NULL},
    {"--help", NULL, parse_switch, FIELD(help), NULL},
    {"--version", NULL, parse_switch, FIELD(version), NULL},
    {0},
};

static const option_group GROUPS[] = {
    {"Chat and prompts", GENERATE, GENERATE_ROWS},
    {"serve", SERVE, SERVE_ROWS},
    {"serve and batch", SERVE | BATCH, RESPONSE_ROWS},
    {"Chat templates", GENERATE | SERVE | BATCH | TOKENIZE, TEMPLATE_ROWS},
    {"tokenize", TOKENIZE, TOKENIZE_ROWS},
    {"score", SCORE, SCORE_ROWS},
    {"bench", BENCH, BENCH_ROWS},
    {"Sampling (default: the checkpoint's; greedy for bench)", SAMPLERS, SAMPLING_ROWS},
    {NULL, GENERATE | BATCH | SERVE, LENGTH_ROWS},
    {"Loading", ANY, SIZING_OPTION_ROWS, .offset = FIELD(sizing)},
    {NULL, ANY, LOADING_ROWS},
    {NULL, ANY, PROGRAM_ROWS},
};

static moec_status take_plan(const char *text, void *context, moec_error *err)
{
    cli_options *options = context;
    if (options->plan)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "'%s' is not a command, and only one model can be named, not also '%s'; "
                         "a prompt goes after -p",
                         options->plan, text);
    options->plan = text;
    return MOEC_OK;
}

static const option_table TABLE = {
    .program = "moerun",
    .command_names = COMMAND_NAMES,
    .groups = GROUPS,
    .group_count = MOEC_COUNT(GROUPS),
    .advice = FOREIGN_FLAGS,
    .take_operand = take_plan,
};

bool options_shape_chats(const cli_options *options)
{
    return options->reasoning_effort || options->chat_template || options->template_variables ||
           options->literal_template;
}

static moec_status check_together(const cli_options *options, moec_error *err)
{
    if (!options->plan)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "no plan or model is named");
    if (options->raw && (options->system || options_shape_chats(options)))
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "--raw uses no chat template, so it takes no --system or "
                         "--reasoning-effort, and no option for the template");
    if (options->append_stdin && !options->prompt)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "--append-stdin needs -p; without both, piped input is the whole prompt");
    if (options->command == COMMAND_SCORE && !options->tokens == !options->text)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "score takes either --tokens or --text");
    if (options->api_key && !*options->api_key)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--api-key is empty, which would guard nothing");
    if (options->header_timeout.given && options->header_timeout.value == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--header-timeout must be more than 0");
    if (options->share_device && !options->sizing.memory.given)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "--share-device needs --memory, or each rank would take all that is free");
    if (options->text && options->copies.given)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--copies goes with --tokens, not --text");
    return MOEC_OK;
}

moec_status options_parse(int count, char **arguments, cli_options *out_options, moec_error *err)
{
    *out_options = (cli_options){0};
    int first = 1;
    for (size_t command = COMMAND_TOKENIZE; command < MOEC_COUNT(COMMAND_NAMES); command++) {
        if (count > 1 && strcmp(arguments[1], COMMAND_NAMES[command]) == 0) {
            out_options->command = (command_kind)command;
            first++;
        }
    }
    MOEC_TRY(option_table_parse(&TABLE, out_options->command, arguments + first, out_options, err));
    return out_options->help || out_options->version ? MOEC_OK : check_together(out_options, err);
}

void options_print_help(const cli_options *options)
{
    fputs(SYNOPSIS, stdout);
    bool names_command = options->command != COMMAND_GENERATE;
    option_table_print(&TABLE, names_command ? 1U << options->command : ANY, stdout);
}
