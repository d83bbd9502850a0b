/* An angle is a frequency times a position of up to millions, so a frequency's last bit shows.
 * Each step here is therefore rounded to FP32 where transformers rounds it. */
#include "compiler/families/rope.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "compiler/families/decoder.h"

static const double MAX_THETA = 1e30;
static const double MIN_FACTOR = 1e-6;
static const double MAX_FACTOR = 1e9;

typedef struct {
    config_view parameters;
    double theta;
    int head_size; /* Only the elements that turn. */
    int max_context;
    int original_context;
    double moving_share; /* With the type "proportional", the other pairs have a frequency of 0. */
    bool yarn_keeps_lengths;
} rope_problem;

/* The positions that pair `index` takes to turn by one radian. */
static float period(const rope_problem *rope, int index)
{
    float exponent = (float)(2 * index) / (float)rope->head_size;
    return (float)pow((double)(float)rope->theta, (double)exponent);
}

static double required_factor(const rope_problem *rope, const char *key)
{
    if (!config_value(rope->parameters, key))
        config_refuse(rope->parameters, key, MOEC_BAD_INPUT, "this rope_type needs it");
    return config_number(rope->parameters, key, 1, MIN_FACTOR, MAX_FACTOR);
}

static float plain_frequencies(const rope_problem *rope, float *out_frequencies)
{
    for (int i = 0; i < rope->head_size / 2; i++)
        out_frequencies[i] = 1.0F / period(rope, i);
    return 1;
}

static float default_frequencies(const rope_problem *rope, float *out_frequencies)
{
    if (config_number(rope->parameters, "factor", 1, MIN_FACTOR, MAX_FACTOR) != 1)
        config_refuse(rope->parameters, "factor", MOEC_BAD_INPUT,
                      "no rope_type says how to apply it");
    return plain_frequencies(rope, out_frequencies);
}

static float linear_frequencies(const rope_problem *rope, float *out_frequencies)
{
    float factor = (float)required_factor(rope, "factor");
    for (int i = 0; i < rope->head_size / 2; i++)
        out_frequencies[i] = 1.0F / period(rope, i) / factor;
    return 1;
}

static float proportional_frequencies(const rope_problem *rope, float *out_frequencies)
{
    float factor = (float)config_number(rope->parameters, "factor", 1, MIN_FACTOR, MAX_FACTOR);
    int moving = (int)(rope->moving_share * rope->head_size / 2);
    for (int i = 0; i < rope->head_size / 2; i++)
        out_frequencies[i] = i < moving ? 1.0F / period(rope, i) / factor : 0;
    return 1;
}

static float llama3_frequencies(const rope_problem *rope, float *out_frequencies)
{
    float factor = (float)required_factor(rope, "factor");
    double low = required_factor(rope, "low_freq_factor");
    double high = required_factor(rope, "high_freq_factor");
    if (high < low)
        config_refuse(rope->parameters, "high_freq_factor", MOEC_BAD_INPUT,
                      "it must not be below low_freq_factor, %g", low);
    for (int i = 0; i < rope->head_size / 2; i++) {
        float frequency = 1.0F / period(rope, i);
        float wavelength = 1.0F / frequency * (float)(2 * M_PI);
        if (wavelength > (float)(rope->original_context / low)) {
            frequency /= factor;
        } else if (wavelength >= (float)(rope->original_context / high) && high > low) {
            float turns = 1.0F / wavelength * (float)rope->original_context;
            float kept = (turns - (float)low) / (float)(high - low);
            frequency = (1 - kept) * frequency / factor + kept * frequency;
        }
        out_frequencies[i] = frequency;
    }
    return 1;
}

/* The pair, as a fraction, that turns this often within the original context. */
static double yarn_pair(const rope_problem *rope, const char *key, double usual_turns)
{
    double turns = config_number(rope->parameters, key, 0, 0, MAX_FACTOR);
    if (turns == 0)
        turns = usual_turns;
    return rope->head_size * log(rope->original_context / (turns * 2 * M_PI)) /
           (2 * log(rope->theta));
}

static double yarn_growth(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static float yarn_attention_factor(const rope_problem *rope, double factor)
{
    config_view parameters = rope->parameters;
    double above = config_number(parameters, "mscale", 0, 0, 100);
    double below = config_number(parameters, "mscale_all_dim", 0, 0, 100);
    double usual = above != 0 && below != 0
                       ? yarn_growth(factor, above) / yarn_growth(factor, below)
                       : yarn_growth(factor, 1);
    /* transformers ignores this key. vLLM, for which such configs are written, multiplies by it. */
    usual *= config_number(parameters, "attn_factor", 1, MIN_FACTOR, 100);
    return (float)config_number(parameters, "attention_factor",
                                rope->yarn_keeps_lengths ? 1 : usual, MIN_FACTOR, 100);
}

static double yarn_factor(const rope_problem *rope)
{
    double stretch = (double)rope->max_context / rope->original_context;
    return config_number(rope->parameters, "factor", stretch, MIN_FACTOR, MAX_FACTOR);
}

static float yarn_frequencies(const rope_problem *rope, float *out_frequencies)
{
    double factor = yarn_factor(rope);
    double low = yarn_pair(rope, "beta_fast", 32);
    double high = yarn_pair(rope, "beta_slow", 1);
    if (config_flag(rope->parameters, "truncate", !config_is_null(rope->parameters, "truncate"))) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, rope->head_size - 1);
    if (low == high)
        high += 0.001;
    for (int i = 0; i < rope->head_size / 2; i++) {
        float ramp = ((float)i - (float)low) / (float)(high - low);
        float kept = 1 - fminf(fmaxf(ramp, 0), 1);
        float stretched = 1.0F / ((float)factor * period(rope, i));
        out_frequencies[i] = stretched * (1 - kept) + 1.0F / period(rope, i) * kept;
    }
    return yarn_attention_factor(rope, factor);
}

static const struct {
    const char *name;
    float (*frequencies)(const rope_problem *rope, float *out_frequencies);
} rope_types[] = {
    {"default", default_frequencies}, {"linear", linear_frequencies},
    {"llama3", llama3_frequencies},   {"proportional", proportional_frequencies},
    {"yarn", yarn_frequencies},
};

/* Qwen tells users to add YaRN to a config, and to leave max_position_embeddings as it is. */
static int stretched_context(const rope_problem *rope)
{
    const char *older = config_text(rope->parameters, "type", "default");
    if (strcmp(config_text(rope->parameters, "rope_type", older), "yarn") != 0)
        return rope->max_context;
    double stretched = fmin(round(yarn_factor(rope) * rope->original_context), DECODER_MAX_CONTEXT);
    return (int)fmax(stretched, rope->max_context);
}

static float frequencies_by_type(const rope_problem *rope, float *out_frequencies)
{
    const char *older = config_text(rope->parameters, "type", "default");
    const char *type = config_text(rope->parameters, "rope_type", older);
    for (size_t i = 0; i < MOEC_COUNT(rope_types); i++)
        if (strcmp(type, rope_types[i].name) == 0)
            return rope_types[i].frequencies(rope, out_frequencies);
    config_refuse(rope->parameters, type == older ? "type" : "rope_type", MOEC_UNSUPPORTED,
                  "the supported RoPE types are default, linear, llama3, proportional and yarn");
    return 1;
}

static void require_whole_heads(config_view config)
{
    if (config_number(config, "partial_rotary_factor", 1, 0, 1) != 1)
        config_refuse(config, "partial_rotary_factor", MOEC_UNSUPPORTED, "only 1 is supported");
}

static void read_rotated_share(config_view config, rope_defaults defaults, rope_problem *rope)
{
    const char *key = "partial_rotary_factor";
    double share = config_number(rope->parameters, key,
                                 config_number(config, key, defaults.rotated_share, 0, 1), 0, 1);
    if (strcmp(config_text(rope->parameters, "rope_type", ""), "proportional") == 0) {
        rope->moving_share = share;
        return;
    }
    if (defaults.rotated_share == 1) {
        require_whole_heads(config);
        require_whole_heads(rope->parameters);
        return;
    }
    int rotated = (int)(share * rope->head_size);
    if (rotated == 0 || rotated % 2 != 0)
        config_refuse(config_value(rope->parameters, key) ? rope->parameters : config, key,
                      MOEC_UNSUPPORTED, "it must leave whole pairs of a head of %d",
                      rope->head_size);
    else
        rope->head_size = rotated;
    /* These choose among an image's three positions, which for text are equal. */
    config_value(rope->parameters, "mrope_section");
    config_value(rope->parameters, "mrope_interleaved");
}

static rope_problem read_problem(config_view config, config_view parameters, rope_defaults defaults,
                                 int head_size, int max_context)
{
    const char *original = "original_max_position_embeddings";
    rope_problem rope = {parameters,
                         defaults.theta,
                         head_size,
                         max_context,
                         max_context,
                         1,
                         defaults.yarn_keeps_lengths};
    /* Where a key stands in both places, these are the ones that win in transformers. */
    rope.theta = config_number(config, "rope_theta", rope.theta, 1.001, MAX_THETA);
    rope.theta = config_number(parameters, "rope_theta", rope.theta, 1.001, MAX_THETA);
    if (defaults.theta_key)
        rope.theta = config_number(config, defaults.theta_key, defaults.theta, 1.001, MAX_THETA);
    rope.original_context = config_integer(parameters, original, max_context, 1, INT_MAX);
    rope.original_context = config_integer(config, original, rope.original_context, 1, INT_MAX);
    if (defaults.rotated_share > 0) {
        read_rotated_share(config, defaults, &rope);
    } else {
        require_whole_heads(config);
        require_whole_heads(parameters);
    }
    return rope;
}

/* A setting beside the sections would belong to no layer. */
static config_view enter_section(config_view parameters, const char *section)
{
    for (const cJSON *each = parameters.object ? parameters.object->child : NULL; each;
         each = each->next)
        if (!cJSON_IsObject(each) && !cJSON_IsNull(each))
            config_refuse(parameters, each->string, MOEC_UNSUPPORTED,
                          "this model takes RoPE settings for each type of layer, as under %s",
                          section);
    return config_section(parameters, section);
}

static config_view find_parameters(config_view config)
{
    config_view parameters = config_section(config, "rope_parameters");
    config_view scaling = config_section(config, "rope_scaling");
    return scaling.object && scaling.object->child ? scaling : parameters;
}

double rope_score_factor(config_view config)
{
    config_view parameters = find_parameters(config);
    double weight = config_number(parameters, "mscale_all_dim", 0, 0, 100);
    double growth =
        yarn_growth(config_number(parameters, "factor", 1, MIN_FACTOR, MAX_FACTOR), weight);
    return growth * growth;
}

rope_table rope_read(config_view config, rope_defaults defaults, int head_size, int *max_context,
                     float *out_frequencies)
{
    config_view parameters = find_parameters(config);
    if (defaults.section)
        parameters = enter_section(parameters, defaults.section);
    if (defaults.ignores_scaling)
        parameters.object = NULL;
    cJSON *usual = NULL;
    if (!parameters.object && defaults.parameters && config.reader->status == MOEC_OK) {
        config.reader->status = json_parse(defaults.parameters, strlen(defaults.parameters), &usual,
                                           config.reader->err);
        parameters.object = usual;
    }
    rope_problem rope = read_problem(config, parameters, defaults, head_size, *max_context);
    float factor = frequencies_by_type(&rope, out_frequencies);
    /* A family that always has YaRN states the stretched context itself. */
    if (!defaults.parameters)
        *max_context = stretched_context(&rope);
    const cJSON *unread = config_next_unread(parameters, NULL);
    if (unread)
        config_refuse(parameters, unread->string, MOEC_UNSUPPORTED,
                      "that key is not supported with this rope_type");
    cJSON_Delete(usual);
    return (rope_table){rope.head_size / 2, factor};
}
