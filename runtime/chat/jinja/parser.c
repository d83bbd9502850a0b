/* Stepping through tokens. */
#include "runtime/chat/jinja/parser.h"

#include <string.h>

const jinja_token *jinja_peek(const jinja_parser *parser)
{
    static const jinja_token end = {.kind = TOKEN_END, .spelling = ""};
    return jinja_ok(parser->run) ? parser->token : &end;
}

void jinja_advance(jinja_parser *parser)
{
    if (jinja_peek(parser)->kind == TOKEN_END)
        return;
    parser->run->line = parser->token->line;
    parser->token = parser->token->next;
}

bool jinja_token_is(const jinja_token *token, const char *spelling)
{
    return token && (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           strcmp(token->spelling, spelling) == 0;
}

bool jinja_sees(const jinja_parser *parser, const char *spelling)
{
    return jinja_token_is(jinja_peek(parser), spelling);
}

bool jinja_accept(jinja_parser *parser, const char *spelling)
{
    bool seen = jinja_sees(parser, spelling);
    if (seen)
        jinja_advance(parser);
    return seen;
}

void jinja_fail_expected(jinja_parser *parser, const char *what)
{
    const jinja_token *token = jinja_peek(parser);
    parser->run->line = token->line;
    int shown = (int)strcspn(token->spelling, "\n");
    jinja_fail(parser->run, "expected %s but found %.*s", what, shown, token->spelling);
}

void jinja_require(jinja_parser *parser, const char *spelling)
{
    if (!jinja_accept(parser, spelling))
        jinja_fail_expected(parser, spelling);
}

const char *jinja_require_name(jinja_parser *parser)
{
    const jinja_token *token = jinja_peek(parser);
    if (token->kind != TOKEN_NAME)
        jinja_fail_expected(parser, "a name");
    jinja_advance(parser);
    return token->spelling;
}

bool jinja_has_next_item(jinja_parser *parser, bool is_first, const char *closer)
{
    if (!is_first && !jinja_accept(parser, ",")) {
        jinja_require(parser, closer);
        return false;
    }
    return !jinja_accept(parser, closer) && jinja_ok(parser->run);
}

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left)
{
    jinja_node *node = jinja_allocate(parser->run, sizeof *node);
    if (!node)
        node = &parser->spare;
    *node = (jinja_node){.kind = kind, .line = parser->run->line, .name = "", .left = left};
    return node;
}

jinja_node **jinja_link(jinja_node **end, jinja_node *node)
{
    *end = node;
    return &node->next;
}
