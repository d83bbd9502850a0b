#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/families/generation.h"
#include "compiler/families/model.h"
#include "runtime/base/numbers.h"
#include "tests/families/scratch.h"

#define LLAMA "'model_type':'llama','num_hidden_layers':2"
#define QWEN3_MOE "'model_type':'qwen3_moe','num_hidden_layers':2,'num_experts':8"
#define LLAMA4 "'model_type':'llama4_text','num_hidden_layers':2"
#define QWEN3_5 "'model_type':'qwen3_5_moe_text','num_hidden_layers':4,'num_experts':8"
#define NEMOTRON "'model_type':'nemotron_h'"
#define GEMMA4 "'model_type':'gemma4_text','num_hidden_layers':2,'hidden_size_per_layer_input':0"
#define QUANTISED(members) QWEN3_MOE ",'quantization_config':{" members "}"
#define COMPRESSED(weights)                                                                        \
    QUANTISED("'quant_method':'compressed-tensors','config_groups':{'a':{'targets':['Linear'],'"   \
              "weights':{" weights "}}}")
#define GPT_OSS "'model_type':'gpt_oss','num_hidden_layers':2"

static moec_error err;
static ir_graph graph;
static checkpoint *weights;
static model_facts facts;
static moec_bytes notices;

static void drop_model(void)
{
    ir_free(&graph);
    graph = (ir_graph){0};
    checkpoint_close(weights);
    weights = NULL;
    bytes_free(&notices);
}

static int tear_down(void **state)
{
    drop_model();
    return scratch_remove(state);
}

static moec_status try_to_build(const char *members)
{
    drop_model();
    char text[1024];
    snprintf(text, sizeof text, "{%s}", members);
    scratch_write_json("config.json", text);
    assert_int_equal(checkpoint_open_random(&weights, &err), MOEC_OK);
    model_request request = {scratch_folder(), weights, 0};
    MOEC_TRY(model_build(&request, &graph, &facts, &notices, &err));
    assert_int_equal(ir_verify(&graph, &err), MOEC_OK);
    return MOEC_OK;
}

static void build(const char *members)
{
    if (try_to_build(members) != MOEC_OK)
        fail_msg("%s: %s", members, err.message);
}

static const ir_op *find(ir_opcode code, int layer)
{
    for (int i = 0; i < graph.function_count; i++)
        IR_FOR_EACH_OP (op, &graph.functions[i])
            if (op->code == code && op->layer == layer)
                return op;
    fail_msg("layer %d has no %s", layer, ir_opcode_name(code));
    abort();
}

static const ir_state *cache_of(int layer)
{
    return ir_state_of(&graph, find(IR_ATTEND, layer));
}

static void assert_near(double value, double expected)
{
    if (!(fabs(value / expected - 1) < 4e-7))
        fail_msg("%.9g is not %.9g", value, expected);
}

static void assert_frequency(int index, double expected)
{
    assert_near(find(IR_POSITION, IR_NO_LAYER)->vectors[0]->values[index], expected);
}

static void gpt_oss_gets_its_yarn_frequencies_in_every_spelling(void **state)
{
    (void)state;
    const char *spellings[] = {
        GPT_OSS,
        GPT_OSS ",'rope_theta':150000,'rope_scaling':{'type':'yarn','factor':32.0,"
                "'original_max_position_embeddings':4096,'truncate':false}",
        GPT_OSS ",'rope_scaling':null,'rope_parameters':{'rope_type':'yarn','rope_theta':1.5e5,"
                "'beta_fast':32,'beta_slow':1,'original_max_position_embeddings':4096,"
                "'truncate':false}",
        GPT_OSS ",'rope_scaling':{'type':'yarn','original_max_position_embeddings':4096,"
                "'truncate':null}",
    };
    for (size_t i = 0; i < MOEC_COUNT(spellings); i++) {
        build(spellings[i]);
        assert_near(find(IR_POSITION, IR_NO_LAYER)->as.position.factor, 1.3465736);
        assert_frequency(9, 3.170570e-2);
        assert_frequency(12, 6.794959e-3);
        assert_frequency(17, 1.293187e-4);
        assert_frequency(31, 3.023511e-7);
    }
}

/* The expected values are those of transformers. */
static void each_rope_type_gives_the_frequencies_of_transformers(void **state)
{
    (void)state;
    const struct {
        const char *members;
        double factor;
        double frequencies[3]; /* Of pairs 5, 31 and 63. */
    } cases[] = {
        {LLAMA, 1, {0.486967534, 0.0115478197, 0.000115478193}},
        {LLAMA ",'rope_scaling':{'type':'linear','factor':3}",
         1,
         {0.162322506, 0.00384927331, 3.84927298e-05}},
        {LLAMA ",'rope_theta':500000,'rope_scaling':{'rope_type':'llama3','factor':8,'low_freq_"
               "factor':1,'high_freq_factor':4,'original_max_position_embeddings':8192}",
         1,
         {0.358730227, 0.00085675146, 3.06892588e-07}},
        {LLAMA ",'rope_theta':500000,'rope_scaling':{'rope_type':'llama3','factor':16,'low_freq_"
               "factor':1,'high_freq_factor':1,'original_max_position_embeddings':8192}",
         1,
         {0.358730227, 0.00173604675, 1.53446294e-07}},
        {LLAMA ",'rope_parameters':{'rope_type':'yarn','factor':4,'rope_theta':1000000}",
         1.13862944,
         {0.339820832, 0.000310234464, 3.10234441e-07}},
        {LLAMA ",'rope_scaling':{'type':'yarn','factor':40,'mscale':1,'mscale_all_dim':0.5}",
         1.15572199,
         {0.486967534, 0.00479234476, 2.88695469e-06}},
        {LLAMA ",'rope_scaling':{'type':'yarn','factor':2,'attention_factor':1.5,'beta_fast':16}",
         1.5,
         {0.486967534, 0.00852339063, 5.77390965e-05}},
    };
    for (size_t i = 0; i < MOEC_COUNT(cases); i++) {
        build(cases[i].members);
        assert_near(find(IR_POSITION, IR_NO_LAYER)->as.position.factor, cases[i].factor);
        assert_frequency(5, cases[i].frequencies[0]);
        assert_frequency(31, cases[i].frequencies[1]);
        assert_frequency(63, cases[i].frequencies[2]);
    }
}

static void absent_keys_take_the_defaults_of_transformers(void **state)
{
    (void)state;
    build(LLAMA ",'head_dim':null,'num_attention_heads':16");
    assert_int_equal(facts.vocabulary, 32000);
    assert_int_equal(facts.max_context, 2048);
    assert_int_equal(cache_of(0)->heads, 16);
    assert_int_equal(cache_of(0)->type.width, 256);
    assert_near(find(IR_NORM, 0)->as.norm.epsilon, 1e-6);
    assert_false(find(IR_LINEAR, 0)->matrices[0]->has_bias);

    build(GPT_OSS);
    assert_int_equal(cache_of(0)->heads, 8);
    assert_int_equal(cache_of(0)->type.width, 64);
    assert_int_equal(cache_of(0)->window, 128);
    assert_int_equal(cache_of(1)->window, 0);
    assert_int_equal(find(IR_EXPERTS, 0)->matrices[0]->format, WEIGHT_BF16);
    assert_true(find(IR_LINEAR, 0)->matrices[0]->has_bias);
}

static void keys_that_change_the_arithmetic_reach_the_ir(void **state)
{
    (void)state;
    build(GPT_OSS ",'swiglu_limit':5,'sliding_window':9,'attention_bias':false,'num_experts':6,"
                  "'num_experts_per_tok':2,'rms_norm_eps':0.01,'tie_word_embeddings':true,"
                  "'layer_types':['full_attention','sliding_attention'],"
                  "'quantization_config':{'quant_method':'mxfp4'}");
    assert_near(find(IR_EXPERTS, 0)->as.experts.glu.limit, 5);
    assert_int_equal(find(IR_EXPERTS, 0)->matrices[2]->experts, 6);
    assert_int_equal(find(IR_EXPERTS, 0)->matrices[2]->format, WEIGHT_MXFP4);
    assert_int_equal(find(IR_EXPERTS, 0)->as.experts.rule.top_k, 2);
    assert_int_equal(cache_of(0)->window, 0);
    assert_int_equal(cache_of(1)->window, 9);
    assert_near(find(IR_NORM, 1)->as.norm.epsilon, 0.01);
    assert_false(find(IR_LINEAR, 0)->matrices[0]->has_bias);
    assert_ptr_equal(find(IR_EMBED, IR_NO_LAYER)->matrices[0],
                     find(IR_LINEAR, IR_NO_LAYER)->matrices[0]);

    build(LLAMA ",'attention_bias':true,'mlp_bias':true");
    for (int i = 0; i < graph.function_count; i++)
        IR_FOR_EACH_OP (op, &graph.functions[i])
            if (op->code == IR_LINEAR)
                assert_int_equal(op->matrices[0]->has_bias, op->layer >= 0);
}

/* Each is a config, and words of its refusal. */
static const char *const REFUSED[][2] = {
    {"'hidden_size':8", "model_type is missing"},
    {"'model_type':'deepseek_v41'", "deepseek_v41 is not supported"},
    {"'model_type':'kimi_k3'", "kimi_k3 is not supported"},
    {"'model_type':'mamba'", "model_type is \"mamba\", but the supported architectures"},
    {LLAMA ",'architectures':['LlamaForSequenceClassification']", "SequenceClassification"},
    {LLAMA ",'hidden_act':'gelu'", "hidden_act is \"gelu\""},
    {LLAMA ",'partial_rotary_factor':0.5", "partial_rotary_factor is 0.5"},
    {LLAMA ",'rope_parameters':{'partial_rotary_factor':0.5}", "partial_rotary_factor"},
    {QWEN3_5 ",'attn_output_gate':false", "attn_output_gate is false"},
    {QWEN3_5 ",'output_gate_type':'sigmoid'", "output_gate_type is \"sigmoid\""},
    {QWEN3_5 ",'linear_num_value_heads':24", "linear_num_value_heads is 24"},
    {QWEN3_5 ",'linear_conv_kernel_dim':9", "linear_conv_kernel_dim is 9"},
    {QWEN3_5 ",'partial_rotary_factor':0.02", "partial_rotary_factor is 0.02"},
    {QWEN3_5 ",'mlp_only_layers':[1]", "mlp_only_layers"},
    {QWEN3_5 ",'mlp_only_layers':[],'decoder_sparse_step':2", "decoder_sparse_step is 2"},
    {QWEN3_5 ",'norm_topk_prob':false", "norm_topk_prob is false"},
    {NEMOTRON ",'hybrid_override_pattern':'MX'", "hybrid_override_pattern is \"MX\""},
    {NEMOTRON ",'layers_block_type':['mamba',3]", "layers_block_type"},
    {NEMOTRON ",'mlp_hidden_act':'silu'", "mlp_hidden_act is \"silu\""},
    {NEMOTRON ",'time_step_limit':[0,0.1]", "time_step_limit"},
    {NEMOTRON ",'mamba_dt_limit':[0.01,Infinity]", "mamba_dt_limit"},
    {NEMOTRON ",'n_shared_experts':2", "n_shared_experts is 2"},
    {NEMOTRON ",'mamba_n_groups':3", "mamba_num_heads"},
    {NEMOTRON ",'mamba_d_conv':9", "mamba_d_conv is 9"},
    {NEMOTRON ",'n_group':3", "n_group is 3"},
    {NEMOTRON ",'sliding_window':64", "sliding_window is 64"},
    {"'model_type':'gemma4_text'", "hidden_size_per_layer_input"},
    {GEMMA4 ",'rope_scaling':{'rope_type':'yarn','factor':4}", "rope_type is \"yarn\""},
    {GEMMA4 ",'rope_parameters':{'rope_theta':100}", "rope_theta is 100"},
    {GEMMA4 ",'partial_rotary_factor':0.5", "partial_rotary_factor is 0.5"},
    {GEMMA4 ",'rope_parameters':{'sliding_attention':{'partial_rotary_factor':0.5}}",
     "partial_rotary_factor is 0.5"},
    {GEMMA4 ",'num_kv_shared_layers':1", "num_kv_shared_layers is 1"},
    {GEMMA4 ",'use_bidirectional_attention':'all'", "use_bidirectional_attention"},
    {GEMMA4 ",'per_layer_config':{'1':{'hidden_size':8}}", "hidden_size is 8"},
    {LLAMA ",'rope_interleaved':true", "rope_interleaved is true"},
    {LLAMA ",'sliding_window':64", "sliding_window is 64"},
    {LLAMA ",'layer_types':['full_attention','sliding_attention']", "layer_types"},
    {LLAMA ",'rope_scaling':{'type':'dynamic','factor':2}", "rope_scaling.type is \"dynamic\""},
    {LLAMA ",'rope_scaling':{'rope_type':'linear'}", "rope_scaling.factor is missing"},
    {LLAMA ",'rope_scaling':{'factor':2}", "rope_scaling.factor is 2"},
    {LLAMA ",'rope_parameters':{'mrope_section':[1]}", "rope_parameters.mrope_section"},
    {LLAMA ",'final_logit_softcapping':30", "final_logit_softcapping is 30"},
    {LLAMA ",'residual_multiplier':0.22", "residual_multiplier"},
    {LLAMA ",'output_multiplier':0.5", "output_multiplier is 0.5"},
    {LLAMA ",'output_logit_softcapping':5", "output_logit_softcapping is 5"},
    {LLAMA ",'num_local_experts':8", "num_local_experts"},
    {LLAMA ",'is_causal':false", "is_causal"},
    {LLAMA ",'quantization':{'bits':4}", "quantization"},
    {LLAMA ",'quantization_config':{'quant_method':'hqq'}", "quant_method is \"hqq\""},
    {QUANTISED("'quant_algo':'W4A8_AWQ'"), "quant_algo is \"W4A8_AWQ\""},
    {QUANTISED("'quant_method':'awq','version':'gemv'"), "version is \"gemv\""},
    {QUANTISED("'quant_method':'awq','group_size':16"), "group_size is 16"},
    {QUANTISED("'quant_method':'awq','modules_to_not_convert':3"), "a list of modules"},
    {QUANTISED("'quant_method':'gptq','bits':8"), "bits is 8"},
    {QUANTISED("'quant_method':'gptq','rotation':'hadamard'"), "rotation is \"hadamard\""},
    {QUANTISED("'quant_method':'gptq','dynamic':{'.*':{'adapter':{'rank':8}}}"), ".adapter is"},
    {QUANTISED("'quant_method':'awq','format':'gemv'"), "format is \"gemv\""},
    {QUANTISED("'quant_method':'fp8','scale_fmt':'e4m3'"), "scale_fmt is"},
    {QUANTISED("'quant_method':'auto-round','data_type':'mx_fp'"), "only integers"},
    {QUANTISED("'quant_method':'auto-round','packing_format':'mlx'"), "packing_format is"},
    {QUANTISED("'quant_method':'auto-round','extra_config':{'lm_head':{'bits':8}}"), "bits is 8"},
    {QUANTISED("'quant_algo':'MIXED_PRECISION'"), "quantized_layers is missing"},
    {QUANTISED("'quant_algo':'MIXED_PRECISION','quantized_layers':{'lm_head':{'quant_algo':"
               "'MXFP6'}}"),
     "lm_head.quant_algo is \"MXFP6\""},
    {QUANTISED("'quant_method':'gptq','checkpoint_format':'marlin'"), "marlin"},
    {QUANTISED("'quant_method':'gptq','dynamic':{'+:.*o_proj':{'bits':3}}"), "bits is 3"},
    {QUANTISED("'quant_method':'fp8','fmt':'e5m2'"), "fmt is \"e5m2\""},
    {QUANTISED("'quant_method':'fp8','weight_block_size':[1,32]"), "weight_block_size"},
    {QUANTISED("'quant_method':'compressed-tensors','transform_config':{'a':1}"), "transforms"},
    {COMPRESSED("'type':'int','num_bits':8"), "weights.num_bits is 8"},
    {COMPRESSED("'num_bits':4,'sub_block_structure':[2,2]"), "weights.sub_block_structure"},
    {LLAMA ",'rms_norm_eps':Infinity", "rms_norm_eps is inf"},
    {LLAMA ",'rms_norm_eps':NaN", "it must be a number"},
    {COMPRESSED("'type':'float','num_bits':4,'group_size':64"), "must be NVFP4"},
    {COMPRESSED("'type':'float','num_bits':8,'strategy':'group'"), "strategy is \"group\""},
    {"'model_type':'qwen2_moe'", "model_type is \"qwen2_moe\""},
    {QWEN3_MOE ",'shared_expert_intermediate_size':64", "no shared expert"},
    {QWEN3_MOE ",'mlp_only_layers':'none'", "mlp_only_layers"},
    {"'model_type':'qwen2','num_hidden_layers':1,'layer_types':['sliding_attention']",
     "needs use_sliding_window"},
    {"'model_type':'granitemoe','residual_multiplier':0", "residual_multiplier is 0"},
    {LLAMA4 ",'no_rope_layers':[1]", "no_rope_layers is [1]"},
    {"'model_type':'llama4','text_config':{'hidden_act':'gelu'}", "text_config.hidden_act"},
    {LLAMA ",'hidden_size':'4096'", "hidden_size is \"4096\", but it must be a whole number"},
    {LLAMA ",'hidden_size':1e99", "hidden_size is 1e+99"},
    {LLAMA ",'vocab_size':-1", "vocab_size is -1"},
    {LLAMA ",'num_attention_heads':0", "num_attention_heads is 0"},
    {LLAMA ",'num_key_value_heads':5", "multiple of num_key_value_heads"},
    {LLAMA ",'head_dim':63", "head_dim is 63"},
    {LLAMA ",'mlp_bias':'no'", "mlp_bias is \"no\""},
    {LLAMA ",'rms_norm_eps':-1", "rms_norm_eps is -1"},
    {GPT_OSS ",'num_local_experts':2", "4 of 2 experts"},
    {GPT_OSS ",'sliding_window':null", "sliding_window"},
    {GPT_OSS ",'layer_types':['full_attention']", "each of the 2 layers"},
    {GPT_OSS ",'layer_types':['full_attention','chunked_attention']", "chunked_attention"},
    {GPT_OSS ",'hidden_size':48,'quantization_config':{'quant_method':'mxfp4'}", "of 32"},
};

static void what_cannot_be_honoured_is_refused_by_name(void **state)
{
    (void)state;
    for (size_t i = 0; i < MOEC_COUNT(REFUSED); i++) {
        if (try_to_build(REFUSED[i][0]) == MOEC_OK)
            fail_msg("accepted: %s", REFUSED[i][0]);
        assert_mentions(err.message, REFUSED[i][1]);
    }
}

static void quantisation_may_be_described_in_another_file(void **state)
{
    (void)state;
    scratch_write_json("quantize_config.json", "{'bits':4,'group_size':32}");
    build(LLAMA);
    assert_int_equal(find(IR_LINEAR, 0)->matrices[0]->format, WEIGHT_INT4_FINE);
    scratch_write_json("hf_quant_config.json",
                       "{'quantization':{'quant_algo':'NVFP4','kv_cache_quant_algo':'FP8'}}");
    build(LLAMA);
    assert_int_equal(find(IR_LINEAR, 0)->matrices[0]->format, WEIGHT_NVFP4);
    assert_mentions(bytes_text(&notices), "it is kept in BF16");
    scratch_write_json("hf_quant_config.json", "{'quantization':{'quant_algo':'INT4_AWQ'}}");
    assert_int_equal(try_to_build(LLAMA), MOEC_UNSUPPORTED);
    assert_mentions(err.message, "hf_quant_config.json: quantization.quant_algo is \"INT4_AWQ\"");
}

static void unknown_quantisation_keys_are_named_once_and_harmless_ones_never(void **state)
{
    (void)state;
    build(QUANTISED("'quant_method':'gptq','sym':true,'damp_percent':0.1,'rotation':null,"
                    "'adapter':{},'meta':{'mse':0},'desc_act':false,'is_marlin_format':false"));
    assert_string_equal(bytes_text(&notices), "");
    build(
        QUANTISED("'quant_method':'gptq','twist':1,'dynamic':{'.*q_proj':{'twist':2,'shear':1}}"));
    assert_string_equal(
        bytes_text(&notices),
        "config.json has quantisation keys that mean nothing for gptq: twist, shear\n");
}

static void dense_qwen3_5_may_list_its_dense_layers_as_the_published_configs_do(void **state)
{
    (void)state;
    build("'model_type':'qwen3_5_text','num_hidden_layers':4,'mlp_only_layers':[]");
    assert_string_equal(bytes_text(&notices), "");
}

static void pythons_infinity_is_a_number_and_no_word_within_a_text(void **state)
{
    (void)state;
    build(LLAMA ",'_limits':[0,Infinity,-Infinity,NaN],'a \\'NaN':Infinity");
    assert_mentions(bytes_text(&notices), "llama: a \"NaN\n");
}

static void yarn_takes_attn_factor_and_stretches_the_context(void **state)
{
    (void)state;
    build(LLAMA ",'max_position_embeddings':40960,'rope_scaling':{'type':'yarn','factor':4,"
                "'original_max_position_embeddings':32768,'attn_factor':0.8782488562869419}");
    assert_int_equal(facts.max_context, 131072);
    /* DeepSeek chose that value to undo the usual factor, 1 + ln(4) / 10. */
    assert_near(find(IR_POSITION, IR_NO_LAYER)->as.position.factor, 1);
    build(LLAMA ",'max_position_embeddings':4096,'rope_scaling':{'type':'yarn','factor':2,"
                "'original_max_position_embeddings':1024}");
    assert_int_equal(facts.max_context, 4096);
    build(LLAMA ",'max_position_embeddings':4096,'rope_scaling':{'type':'linear','factor':2}");
    assert_int_equal(facts.max_context, 4096);
    build(GPT_OSS ",'max_position_embeddings':512");
    assert_int_equal(facts.max_context, 512);
}

static const char *format_of(const char *module)
{
    for (int i = 0; i < graph.function_count; i++)
        IR_FOR_EACH_OP (op, &graph.functions[i])
            for (int k = 0; k < IR_MAX_MATRICES && op->matrices[k]; k++)
                if (strstr(op->matrices[k]->name, module))
                    return weight_format_name(op->matrices[k]->format);
    return "absent";
}

static void random_weights_follow_each_methods_lists_of_modules(void **state)
{
    (void)state;
    const char *modules[] = {"0.self_attn.o_proj", "1.self_attn.o_proj", "0.mlp.gate_proj",
                             "1.mlp.experts",      "1.mlp.gate.",        "lm_head"};
    const char *cases[][2] = {
        {QUANTISED("'quant_method':'awq','modules_to_not_convert':['0.self_attn']"),
         "bf16 int4 int4 int4 bf16 bf16 "},
        {QUANTISED("'quant_method':'gptq','lm_head':true,'dynamic':{'-:.*experts':{},"
                   "'+:model.layers.1':{'group_size':32}}"),
         "int4 int4_fine int4 bf16 bf16 int4 "},
        {QUANTISED("'quant_method':'gptq','modules_in_block_to_quantize':[['self_attn.o_proj']]"),
         "int4 int4 bf16 bf16 bf16 bf16 "},
        {QUANTISED("'quant_method':'fp8','weight_block_size':[128,128],'modules_to_not_convert':"
                   "['model.layers.0.mlp.gate','model.layers.1.self_attn']"),
         "fp8_block bf16 fp8_block fp8_block bf16 bf16 "},
        {QUANTISED("'quant_algo':'NVFP4','ignore':['*layers.0.*']"),
         "bf16 nvfp4 bf16 nvfp4 bf16 nvfp4 "},
        {QUANTISED("'quant_algo':'W4A16_NVFP4','ignore':['layers.1.self_attn','lm_head',"
                   "'model.layers.0.mlp.gate_up_proj']"),
         "nvfp4 bf16 bf16 nvfp4 bf16 bf16 "},
        {QUANTISED("'quant_algo':'NVFP4','ignore':['o_proj','*.experts.7.*']"),
         "bf16 bf16 nvfp4 bf16 bf16 nvfp4 "},
        {QUANTISED("'quant_method':'fp8','ignored_layers':['layers.0.mlp.gate_up_proj','gate']"),
         "fp8 fp8 bf16 fp8 bf16 bf16 "},
        {QUANTISED("'quant_algo':'MIXED_PRECISION','quantized_layers':{"
                   "'model.layers.1':{'quant_algo':'FP8'},'lm_head':{'quant_algo':'W4A16_NVFP4'},"
                   "'model.layers.1.mlp.experts':{'quant_algo':'NVFP4','group_size':16}}"),
         "bf16 fp8 bf16 nvfp4 bf16 nvfp4 "},
        {QUANTISED("'quant_method':'auto-round','block_name_to_quantize':'visual,model.layers',"
                   "'extra_config':{'model.layers.0.self_attn.o_proj':{'bits':16},"
                   "'.*experts.*':{'group_size':32}}"),
         "bf16 int4 int4 int4_fine bf16 bf16 "},
        {QUANTISED(
             "'quant_method':'compressed-tensors','ignore':['lm_head','re:.*0.mlp'],"
             "'config_groups':{'a':{'targets':['Linear'],'weights':{'type':'int'}},"
             "'b':{'targets':['re:.*1.self'],'weights':{'type':'float','strategy':'tensor'}}}"),
         "int4 fp8 bf16 int4 bf16 bf16 "},
    };
    for (size_t i = 0; i < MOEC_COUNT(cases); i++) {
        moec_bytes text = {0};
        bytes_format(&text, "%s,'mlp_only_layers':[0]", cases[i][0]);
        build(text.data);
        bytes_truncate(&text, 0);
        for (size_t k = 0; k < MOEC_COUNT(modules); k++)
            bytes_format(&text, "%s ", format_of(modules[k]));
        assert_string_equal(text.data, cases[i][1]);
        bytes_free(&text);
    }
}

static void llama4_derives_its_layers_from_the_hubs_few_keys(void **state)
{
    (void)state;
    build("'model_type':'llama4','vision_config':{'a':1},'text_config':{'num_hidden_layers':4,"
          "'no_rope_layers':[],'interleave_moe_layer_step':2,'attn_temperature_tuning':4}");
    assert_string_equal(bytes_text(&notices), "");
    assert_int_equal(cache_of(2)->window, 8192);
    assert_true(cache_of(2)->chunked);
    assert_int_equal(cache_of(3)->window, 0);
    assert_int_equal(find(IR_TEMPER, 3)->as.temper.period, 8192);
    assert_string_equal(format_of("language_model.model.layers.1.feed_forward.experts"), "bf16");
    assert_string_equal(format_of("language_model.model.layers.2.feed_forward.experts"), "absent");
}

static void neutral_keys_pass_in_silence_and_unknown_ones_are_named(void **state)
{
    (void)state;
    build(LLAMA ",'rope_interleaved':false,'sliding_window':null,'partial_rotary_factor':1.0,"
                "'pretraining_tp':2,'torch_dtype':'float16','rope_scaling':{},'logit_scale':1");
    assert_string_equal(bytes_text(&notices), "");
    build(LLAMA ",'hiden_size':64");
    assert_mentions(bytes_text(&notices), "hiden_size");
}

static void any_value_under_any_key_gives_a_sound_graph_or_an_error(void **state)
{
    (void)state;
    const char *awq = QUANTISED("'quant_method':'awq'");
    const char *models[] = {
        LLAMA,   GPT_OSS,  LLAMA4, awq,
        QWEN3_5, NEMOTRON, GEMMA4, "'model_type':'granitemoe','num_hidden_layers':1"};
    const char *keys[] = {"n_groups",
                          "global_head_dim",
                          "linear_num_key_heads",
                          "per_layer_config",
                          "layers_block_type",
                          "hidden_size",
                          "head_dim",
                          "num_attention_heads",
                          "num_key_value_heads",
                          "intermediate_size",
                          "vocab_size",
                          "rope_theta",
                          "rope_scaling",
                          "layer_types",
                          "architectures",
                          "num_local_experts",
                          "num_experts_per_tok",
                          "quantization_config",
                          "max_position_embeddings"};
    const char *values[] = {"null", "true", "0",   "1",       "2",
                            "-3",   "2.5",  "64",  "1e400",   "'x'",
                            "[]",   "{}",   "[1]", "{'a':1}", "{'type':'yarn'}"};
    int accepted = 0;
    for (uint64_t trial = 0; trial < 600; trial++) {
        moec_bytes members = {0};
        bytes_append_text(&members, models[trial % MOEC_COUNT(models)]);
        for (uint64_t i = 0; i < 2; i++) {
            uint64_t bits = mix_bits(2 * trial + i);
            bytes_format(&members, ",'%s':%s", keys[bits % MOEC_COUNT(keys)],
                         values[(bits >> 32) % MOEC_COUNT(values)]);
        }
        if (try_to_build(members.data) == MOEC_OK)
            accepted++;
        else
            assert_mentions(err.message, "config.json: ");
        bytes_free(&members);
    }
    assert_in_range(accepted, 10, 590);
}

static plan_model read_generation(const char *text)
{
    plan_model model = {.vocabulary = 100};
    if (text)
        scratch_write_json("generation_config.json", text);
    assert_int_equal(generation_read(scratch_folder(), NULL, &model, &notices, &err), MOEC_OK);
    return model;
}

static void sampling_is_greedy_unless_do_sample_is_true(void **state)
{
    (void)state;
    assert_true(read_generation(NULL).temperature == 0);
    assert_true(read_generation("{'temperature':0.6}").temperature == 0);
    plan_model plain = read_generation("{'do_sample':true}");
    assert_true(plain.temperature == 1 && plain.top_p == 1 && plain.repetition_penalty == 1);
    assert_int_equal(plain.top_k, 0);
    plan_model tuned = read_generation("{'do_sample':true,'temperature':0.5,'top_k':20,"
                                       "'top_p':0.75,'min_p':0.25,'num_beams':4}");
    assert_true(tuned.temperature == 0.5 && tuned.top_p == 0.75 && tuned.min_p == 0.25);
    assert_int_equal(tuned.top_k, 20);
    assert_mentions(bytes_text(&notices), "num_beams is not followed");
}

static void stop_tokens_come_from_the_generation_config_or_else_the_config(void **state)
{
    (void)state;
    scratch_write_json("config.json", "{'eos_token_id':7}");
    assert_int_equal(read_generation(NULL).stop_tokens[0], 7);
    assert_int_equal(read_generation("{'eos_token_id':null}").stop_tokens[0], 7);
    plan_model listed = read_generation("{'eos_token_id':[3,0,3,100]}");
    assert_int_equal(listed.stop_token_count, 2);
    assert_int_equal(listed.stop_tokens[0], 3);
    assert_int_equal(listed.stop_tokens[1], 0);
    scratch_write_json("generation_config.json", "{'eos_token_id':'</s>'}");
    assert_int_equal(generation_read(scratch_folder(), NULL, &listed, &notices, &err),
                     MOEC_BAD_INPUT);
}

#define CONFIG_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_create, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(gpt_oss_gets_its_yarn_frequencies_in_every_spelling),
        CONFIG_TEST(yarn_takes_attn_factor_and_stretches_the_context),
        CONFIG_TEST(unknown_quantisation_keys_are_named_once_and_harmless_ones_never),
        CONFIG_TEST(dense_qwen3_5_may_list_its_dense_layers_as_the_published_configs_do),
        CONFIG_TEST(pythons_infinity_is_a_number_and_no_word_within_a_text),
        CONFIG_TEST(each_rope_type_gives_the_frequencies_of_transformers),
        CONFIG_TEST(absent_keys_take_the_defaults_of_transformers),
        CONFIG_TEST(keys_that_change_the_arithmetic_reach_the_ir),
        CONFIG_TEST(what_cannot_be_honoured_is_refused_by_name),
        CONFIG_TEST(quantisation_may_be_described_in_another_file),
        CONFIG_TEST(random_weights_follow_each_methods_lists_of_modules),
        CONFIG_TEST(llama4_derives_its_layers_from_the_hubs_few_keys),
        CONFIG_TEST(neutral_keys_pass_in_silence_and_unknown_ones_are_named),
        CONFIG_TEST(any_value_under_any_key_gives_a_sound_graph_or_an_error),
        CONFIG_TEST(sampling_is_greedy_unless_do_sample_is_true),
        CONFIG_TEST(stop_tokens_come_from_the_generation_config_or_else_the_config),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
