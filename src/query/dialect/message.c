/* The engine's messages quote the text that it ran, which the user has never seen. */
#include <ctype.h>
#include <stdio.h>

#include "engine/token.h"
#include "query/dialect/dialect.h"

enum { CONTEXT = 60, MAX_RUN = 8 };

static void replace_all(char *text, const char *found, const char *shorter) {
    size_t from = strlen(found), to = strlen(shorter);
    for (char *at = text; (at = strstr(at, found)); at += to) {
        memmove(at + to, at + from, strlen(at + from) + 1);
        memcpy(at, shorter, to);
    }
}

static Token unquoted(Token token) {
    if (token.kind != TOKEN_NAME) return token;
    return (Token){TOKEN_WORD, token.start + 1, token.length - 2};
}

static size_t common_run(const char *sql, const char *quoted) {
    size_t run = 0;
    for (; run < MAX_RUN; run++) {
        Token ours = unquoted(token_next(&sql)), theirs = unquoted(token_next(&quoted));
        if (!ours.length || ours.length != theirs.length ||
            strncasecmp(ours.start, theirs.start, ours.length) != 0)
            break;
    }
    return run;
}

/* The first place in the user's SQL that reads most like the quoted text; NULL if none does, or if
 * several do and it must be the only one. */
static const char *find_place(const char *sql, const char *quoted, bool must_be_only) {
    const char *best = NULL;
    size_t longest = 0, count = 0;
    for (Token token; (token = token_next(&sql)).kind != TOKEN_END;) {
        size_t run = common_run(token.start, quoted);
        count += run > 0;
        if (run <= longest) continue;
        longest = run;
        best = token.start;
    }
    return must_be_only && count > 1 ? NULL : best;
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

static void point_at(Error *err, const char *sql, const char *place) {
    size_t line = 1, length = strlen(err->text);
    for (const char *at = sql; at < place; at++) line += *at == '\n';
    const char *start = place, *end = place + MIN(strcspn(place, "\r\n"), CONTEXT);
    while (start > sql && start[-1] != '\n' &&
           (place - start < CONTEXT || continues_character(*start)))
        start--;
    while (continues_character(*end)) end++;
    char label[32];
    int column = snprintf(label, sizeof label, "LINE %zu: %s", line,
                          start > sql && start[-1] != '\n' ? "..." : "");
    for (const char *at = start; at < place; at++) column += !continues_character(*at);
    size_t room = sizeof err->text - length;
    if (snprintf(err->text + length, room, "\n\n%s%.*s%s\n%*s^", label, (int)(end - start), start,
                 strchr("\r\n", *end) ? "" : "...", column, "") >= (int)room)
        err->text[length] = '\0';
}

/* Cuts off the engine's quotation, and gives the place in the user's SQL that it pointed at. */
static const char *take_quotation(Error *err, const char *sql) {
    char *line = strstr(err->text, "\n\nLINE "), word[64];
    if (!line)
        return sscanf(err->text, "Parser Error: syntax error at or near \"%63[^\"]", word) == 1
                   ? find_place(sql, word, true)
                   : NULL;
    *line = '\0';
    line += 2;
    char *marks = strchr(line, '\n');
    if (!marks) return NULL;
    *marks++ = '\0';
    for (; *line && *marks == ' '; marks++)
        while (continues_character(*++line)) continue;
    bool is_ours = !strncasecmp(line, "CAST(", strlen("CAST(")) || ispunct((unsigned char)*line);
    return find_place(sql, line, is_ours && !strchr("'\"", *line));
}

/* Those that Beacon has and Pharos has not. */
static void name_unsupported(Error *err) {
    char name[64];
    if ((sscanf(err->text, "Catalog Error: %*s Function with name %63[a-z0-9_]", name) == 1 ||
         sscanf(err->text, "Catalog Error: %*s Function with name \"%63[a-z0-9_]", name) == 1) &&
        words_have("st_* map_*", name))
        error_format(err, "the function %s is not supported", name);
}

static void suggest_quotes(Error *err) {
    char field[64], column[64];
    if (sscanf(err->text, "Binder Error: Cannot extract field '%63[^']' from expression \"%63[^\"]",
               field, column) == 2)
        error_format(err, "%s has no fields; an attribute is named in double quotes, as \"%s.%s\"",
                     column, column, field);
}

void dialect_reword(Error *err, const char *sql) {
    char *trace = strstr(err->text, "\n\nStack Trace:");
    if (trace) *trace = '\0';
    const char *place = take_quotation(err, sql);
    name_unsupported(err);
    suggest_quotes(err);
    replace_all(err->text, "pharos_", "");
    replace_all(err->text, "//(", "/(");

    if (place) point_at(err, sql, place);
}
