/* Statements, and with them the whole template. */
#include <string.h>

#include "runtime/chat/jinja/jinja.h"
#include "runtime/chat/jinja/parser.h"

static jinja_node *parse_statements(jinja_parser *parser);

static bool accept_tag(jinja_parser *parser, const char *name)
{
    if (!jinja_sees(parser, "{%") || !jinja_token_is(jinja_peek(parser)->next, name))
        return false;
    jinja_advance(parser);
    jinja_advance(parser);
    return true;
}

static void require_end_tag(jinja_parser *parser, const char *name)
{
    if (!accept_tag(parser, name)) {
        jinja_accept(parser, "{%");
        jinja_fail_expected(parser, name);
    }
    jinja_require(parser, "%}");
}

/* The end of an opening tag, and the statements after it. */
static jinja_node *parse_body(jinja_parser *parser)
{
    jinja_accept(parser, ":");
    jinja_require(parser, "%}");
    return parse_statements(parser);
}

static jinja_node *parse_scoped_body(jinja_parser *parser, bool in_loop)
{
    bool was_in_loop = parser->in_loop;
    bool was_in_scope = parser->in_scope;
    parser->in_loop = in_loop;
    parser->in_scope = true;
    jinja_node *body = parse_body(parser);
    parser->in_loop = was_in_loop;
    parser->in_scope = was_in_scope;
    return body;
}

static jinja_node *parse_if(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, NODE_IF, NULL);
    jinja_node **end = &node->items;
    do {
        jinja_node *branch = jinja_new_node(parser, NODE_BRANCH, NULL);
        branch->condition = jinja_parse_tuple(parser, jinja_parse_expression);
        branch->body = parse_body(parser);
        end = jinja_link(end, branch);
    } while (accept_tag(parser, "elif"));
    if (accept_tag(parser, "else")) {
        jinja_node *branch = jinja_new_node(parser, NODE_BRANCH, NULL);
        branch->body = parse_body(parser);
        jinja_link(end, branch);
    }
    require_end_tag(parser, "endif");
    return node;
}

/* What is assigned to: a name, a namespace's attribute, or several of them in brackets. */
static jinja_node *parse_target(jinja_parser *parser)
{
    if (jinja_accept(parser, "(")) {
        jinja_node *tuple = jinja_parse_tuple(parser, parse_target);
        jinja_require(parser, ")");
        return tuple;
    }
    jinja_node *node = jinja_new_node(parser, NODE_VARIABLE, NULL);
    node->name = jinja_require_name(parser);
    if (jinja_accept(parser, ".")) {
        node = jinja_new_node(parser, NODE_ATTRIBUTE, node);
        node->name = jinja_require_name(parser);
    }
    return node;
}

static jinja_node *parse_for(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, NODE_FOR, jinja_parse_tuple(parser, parse_target));
    jinja_require(parser, "in");
    node->right = jinja_parse_tuple(parser, jinja_parse_or);
    if (jinja_accept(parser, "if"))
        node->condition = jinja_parse_expression(parser);
    if (jinja_accept(parser, "recursive"))
        jinja_refuse(parser->run, "a recursive loop");
    node->body = parse_scoped_body(parser, true);
    if (accept_tag(parser, "else"))
        node->otherwise = parse_scoped_body(parser, false);
    require_end_tag(parser, "endfor");
    return node;
}

/* A block's text, sent through the filters that its opening tag names. */
static jinja_node *parse_capture(jinja_parser *parser, bool starts_with_filter, const char *end_tag)
{
    jinja_node *capture = jinja_new_node(parser, NODE_CAPTURE, NULL);
    jinja_node *node = starts_with_filter ? jinja_parse_filter(parser, capture) : capture;
    while (jinja_accept(parser, "|"))
        node = jinja_parse_filter(parser, node);
    capture->body = parse_scoped_body(parser, false);
    require_end_tag(parser, end_tag);
    return node;
}

static jinja_node *parse_set(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, NODE_SET, jinja_parse_tuple(parser, parse_target));
    if (jinja_accept(parser, "=")) {
        node->right = jinja_parse_tuple(parser, jinja_parse_expression);
        jinja_require(parser, "%}");
    } else {
        node->right = parse_capture(parser, false, "endset");
    }
    return node;
}

static jinja_node *parse_macro(jinja_parser *parser)
{
    /* Such a macro could outlive the variables that it sees. */
    if (parser->in_scope)
        jinja_refuse(parser->run, "a macro defined inside a loop, macro or block");
    jinja_node *node = jinja_new_node(parser, NODE_MACRO, NULL);
    node->name = jinja_require_name(parser);
    jinja_require(parser, "(");
    jinja_node **end = &node->items;
    while (jinja_has_next_item(parser, !node->items, ")")) {
        jinja_node *parameter = jinja_new_node(parser, NODE_VARIABLE, NULL);
        parameter->name = jinja_require_name(parser);
        if (jinja_accept(parser, "="))
            parameter->right = jinja_parse_expression(parser);
        end = jinja_link(end, parameter);
    }
    node->body = parse_scoped_body(parser, false);
    require_end_tag(parser, "endmacro");
    return node;
}

static jinja_node *parse_jump(jinja_parser *parser, jinja_node_kind kind)
{
    if (!parser->in_loop)
        jinja_fail(parser->run, "break and continue need a loop");
    jinja_require(parser, "%}");
    return jinja_new_node(parser, kind, NULL);
}

static jinja_node *parse_tag(jinja_parser *parser)
{
    if (jinja_accept(parser, "if"))
        return parse_if(parser);
    if (jinja_accept(parser, "for"))
        return parse_for(parser);
    if (jinja_accept(parser, "set"))
        return parse_set(parser);
    if (jinja_accept(parser, "macro"))
        return parse_macro(parser);
    if (jinja_accept(parser, "break"))
        return parse_jump(parser, NODE_BREAK);
    if (jinja_accept(parser, "continue"))
        return parse_jump(parser, NODE_CONTINUE);
    if (jinja_accept(parser, "filter"))
        return jinja_new_node(parser, NODE_OUTPUT, parse_capture(parser, true, "endfilter"));
    if (jinja_accept(parser, "generation")) /* transformers' marker for training masks. */
        return jinja_new_node(parser, NODE_OUTPUT, parse_capture(parser, false, "endgeneration"));
    jinja_refuse(parser->run, "the tag '%s'", jinja_require_name(parser));
    return &parser->spare;
}

static jinja_node *parse_statement(jinja_parser *parser)
{
    if (jinja_accept(parser, "{%"))
        return parse_tag(parser);
    const jinja_token *token = jinja_peek(parser);
    jinja_advance(parser);
    jinja_node *output = jinja_new_node(parser, NODE_OUTPUT, NULL);
    if (token->kind == TOKEN_TEXT) {
        jinja_node *text = jinja_new_node(parser, NODE_CONSTANT, NULL);
        text->constant = token->value;
        output->left = text;
    } else {
        output->left = jinja_parse_tuple(parser, jinja_parse_expression);
        jinja_require(parser, "}}");
    }
    return output;
}

static bool sees_end_of_block(const jinja_parser *parser)
{
    if (!jinja_sees(parser, "{%"))
        return jinja_peek(parser)->kind == TOKEN_END;
    const jinja_token *name = jinja_peek(parser)->next;
    return jinja_token_is(name, "else") || jinja_token_is(name, "elif") ||
           (name && strncmp(name->spelling, "end", 3) == 0);
}

static jinja_node *parse_statements(jinja_parser *parser)
{
    if (!jinja_enter(parser->run))
        return NULL;
    jinja_node *first = NULL;
    jinja_node **end = &first;
    while (!sees_end_of_block(parser))
        end = jinja_link(end, parse_statement(parser));
    jinja_leave(parser->run);
    return first;
}

moec_status jinja_parse(const char *source, size_t size, jinja_template **out_template,
                        moec_error *err)
{
    *out_template = NULL;
    jinja_run run;
    jinja_run_start(&run);
    jinja_parser parser = {.run = &run, .spare = {.name = ""}};
    parser.token = jinja_tokenize(&run, source, size);
    const jinja_node *body = parse_statements(&parser);
    if (jinja_accept(&parser, "{%"))
        jinja_fail(&run, "%s belongs to no block", jinja_peek(&parser)->spelling);
    jinja_template *parsed = jinja_allocate(&run, sizeof *parsed);
    if (!parsed)
        return jinja_run_finish(&run, err);
    *parsed = (jinja_template){.arena = run.arena, .body = body};
    *out_template = parsed;
    return MOEC_OK;
}

void jinja_template_free(jinja_template *parsed)
{
    if (!parsed)
        return;
    moec_arena arena = parsed->arena; /* The template lies in its own arena. */
    arena_free(&arena);
}
