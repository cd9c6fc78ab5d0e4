#include "engine/twins.h"

#include <ctype.h>
#include <strings.h>

#include "engine/call.h"
#include "engine/nearest.h"
#include "engine/token.h"
#include "engine/tree.h"

#define MARK "#case"

char *twin_name(const char *name, Arena *arena) {
    char *twin = arena_printf(arena, "%s" MARK "%s#", name, name);
    size_t length = strlen(name);
    for (size_t i = 0; twin && i < length; i++)
        twin[length + strlen(MARK) + i] = isupper((unsigned char)name[i]) ? '1' : '0';
    return twin;
}

bool twins_strip(char *text) {
    bool has_stripped = false;
    for (char *mark; (mark = strstr(text, MARK));) {
        text = mark + strlen(MARK);
        size_t digits = strspn(text, "01");
        if (!digits || text[digits] != '#') continue;
        text = memmove(mark, text + digits + 1, strlen(text + digits + 1) + 1);
        has_stripped = true;
    }
    return has_stripped;
}

/* The first twin, after `skipped` others, whose name compares equal; any if name is NULL. */
static const char *find_twin(const Session *session, const char *name,
                             int (*compare)(const char *, const char *), size_t skipped) {
    for (const Call *call = session->calls; call; call = call->next) {
        for (size_t i = 0; call->collection && i < call->collection->column_count; i++) {
            const Column *column = &call->collection->columns[i];
            if (column->has_case_twin && (!name || !compare(column->name, name)) && !skipped--)
                return column->name;
        }
        for (size_t i = 0; name && call->collection && i < call->collection->table.withheld_count;
             i++) {
            const Withheld *withheld = &call->collection->table.withheld[i];
            if (withheld->has_case_twin && !compare(withheld->name, name) && !skipped--)
                return withheld->name;
        }
    }
    for (size_t i = 0; i < session->table_twin_count; i++)
        if ((!name || !compare(session->table_twins[i], name)) && !skipped--)
            return session->table_twins[i];
    return NULL;
}

Status twins_offer(Session *session, const char *name, Error *err) {
    const char **twins = arena_grow(&session->statement_arena, session->table_twins,
                                    session->table_twin_count, sizeof *twins);
    if (!twins) return error_nomem(err);
    twins[session->table_twin_count++] = name;
    session->table_twins = twins;
    return ST_OK;
}

static bool differ_by_case(const char *a, const char *b) {
    return !strcasecmp(a, b) && strcmp(a, b) != 0;
}

static bool may_be_twin(const json_t *item, const char *alias) {
    const char *column =
        json_string_value(json_item(item, "column_names", json_count(item, "column_names") - 1));
    return json_has(item, "class", "STAR") ||
           (column && !*json_text(item, "alias") && differ_by_case(column, alias));
}

static bool meets_twin(const json_t *select, const char *alias) {
    for (size_t i = 0; i < json_count(select, "select_list"); i++)
        if (may_be_twin(json_item(select, "select_list", i), alias)) return true;
    for (size_t i = 0; i < json_count(select, "modifiers"); i++) {
        const json_t *modifier = json_item(select, "modifiers", i);
        for (size_t k = 0; k < json_count(modifier, "orders"); k++)
            if (may_be_twin(json_member(json_item(modifier, "orders", k), "expression"), alias))
                return true;
        for (size_t k = 0; k < json_count(modifier, "distinct_on_targets"); k++)
            if (may_be_twin(json_item(modifier, "distinct_on_targets", k), alias)) return true;
    }
    return false;
}

static bool arm_shows_twin(const json_t *node, const char *alias) {
    for (size_t i = 0; i < json_count(node, "select_list"); i++) {
        const json_t *item = json_item(node, "select_list", i);
        if (may_be_twin(item, alias) || differ_by_case(json_text(item, "alias"), alias))
            return true;
    }
    return json_has(node, "type", "SET_OPERATION_NODE") &&
           (arm_shows_twin(json_member(node, "left"), alias) ||
            arm_shows_twin(json_member(node, "right"), alias));
}

typedef struct {
    json_t *rivals, *united; /* sets of aliases; the second are those that a union may merge */
    const json_t *by_name;   /* the outermost such union around the node */
    bool failed;
} Aliases;

static void note_united(Aliases *found, const char *alias) {
    if (*alias && found->by_name && !json_member(found->united, alias) &&
        arm_shows_twin(found->by_name, alias))
        found->failed |= json_object_set(found->united, alias, json_true()) != 0;
}

static bool note_rivals(json_t *node, void *context) {
    Aliases *found = context;
    if (!found->by_name && json_has(node, "setop_type", "UNION_BY_NAME")) {
        found->by_name = node;
        tree_walk(node, note_rivals, found);
        found->by_name = NULL;
        return false;
    }
    for (size_t i = 0; i < json_count(node, "column_name_alias"); i++)
        note_united(found, json_string_value(json_item(node, "column_name_alias", i)));
    for (size_t i = 0; i < json_count(node, "select_list"); i++) {
        const char *alias = json_text(json_item(node, "select_list", i), "alias");
        note_united(found, alias);
        if (*alias && meets_twin(node, alias))
            found->failed |= json_object_set(found->rivals, alias, json_true()) != 0;
    }
    return true;
}

Status twins_note_aliases(Session *session, json_t *statement, Error *err) {
    json_t *kept = json_pack("[[]{}{}]"), *value;
    if (!session_keep_json(session, kept)) return error_nomem(err);
    Aliases found = {.rivals = json_array_get(kept, 1), .united = json_array_get(kept, 2)};
    tree_walk(statement, note_rivals, &found);
    if (found.failed || json_object_update(found.rivals, found.united)) return error_nomem(err);
    session->rival_aliases = json_array_get(kept, 0);
    const char *alias;
    json_object_foreach(found.rivals, alias, value) {
        if (json_array_append_new(session->rival_aliases, json_string(alias)))
            return error_nomem(err);
    }
    json_object_foreach(found.united, alias, value) {
        if (twins_has_rival(session, alias)) TRY(twins_offer(session, alias, err));
    }
    return ST_OK;
}

bool twins_has_rival(const Session *session, const char *name) {
    for (size_t i = 0; i < json_array_size(session->rival_aliases); i++)
        if (differ_by_case(json_string_value(json_array_get(session->rival_aliases, i)), name))
            return true;
    return false;
}

static Status list_stored_names(Session *session, duckdb_prepared_statement all, json_t *names,
                                Error *err) {
    for (idx_t i = 0; i < duckdb_prepared_statement_column_count(all); i++) {
        char *own = (char *)duckdb_prepared_statement_column_name(all, i);
        const char *name = arena_strdup(&session->statement_arena, own);
        duckdb_free(own);
        if (name && twins_has_rival(session, name)) {
            TRY(twins_offer(session, name, err));
            name = twin_name(name, &session->statement_arena);
        }
        if (json_array_append_new(names, json_string(name))) return error_nomem(err);
    }
    return ST_OK;
}

static Status mark_table(Session *session, json_t *table, Error *err) {
    Buffer sql = {0};
    buffer_puts(&sql, "FROM beacon.public.");
    buffer_quote(&sql, '"', json_text(table, "table_name"));
    duckdb_prepared_statement all = NULL;
    Status st = buffer_status(&sql, err);
    if (!st) st = session_prepare(session, buffer_text(&sql), &all, err);
    if (!st) st = list_stored_names(session, all, json_member(table, "column_name_alias"), err);
    duckdb_destroy_prepare(&all);
    buffer_free(&sql);
    if (st || *json_text(table, "alias")) return st;
    return json_object_set(table, "alias", json_member(table, "table_name")) ? error_nomem(err)
                                                                             : ST_OK;
}

typedef struct {
    Session *session;
    Status status;
    Error *err;
} Marking;

static bool visit_table(json_t *node, void *context) {
    Marking *marking = context;
    if (!marking->status && json_has(node, "type", "BASE_TABLE") &&
        json_has(node, "catalog_name", "beacon") && json_has(node, "schema_name", "public") &&
        !json_count(node, "column_name_alias"))
        marking->status = mark_table(marking->session, node, marking->err);
    return true;
}

Status twins_mark_stored(Session *session, json_t *statement, Error *err) {
    Marking marking = {session, ST_OK, err};
    tree_walk(statement, visit_table, &marking);
    return marking.status;
}

bool twins_are_offered(const Session *session) {
    return find_twin(session, NULL, NULL, 0);
}

void twins_mark_keys(const char *sql, Buffer *out) {
    Arena arena = {0};
    Map spellings = {0}; /* the first of each name */
    const char *copied = sql;
    bool is_in_keys = false;
    for (Token token, before = {0}; !out->failed && (token = token_next(&sql)).kind != TOKEN_END;
         before = token) {
        if (token_is(token, "by") || token_is(token, "select"))
            is_in_keys = token_is(before, "group");
        if (!is_in_keys || (token.kind != TOKEN_WORD && token.kind != TOKEN_NAME)) continue;
        const char *after = sql;
        bool starts_item =
            token_is(before, "by") || (before.kind == TOKEN_SYMBOL && *before.start != ':');
        if (!starts_item || token_is(token_next(&after), "(") || token_is(token, "null") ||
            token_is(token, "true") || token_is(token, "false"))
            continue;
        char *name = token_text(token, &arena), *folded = token_text(token, &arena);
        if (folded) name_fold(folded, strlen(folded), folded);
        MapSlot *slot = name && folded ? map_put(&spellings, NULL, folded, strlen(folded)) : NULL;
        if (slot && !slot->value) slot->value = name;
        if (slot && !strcmp(slot->value, name)) continue;
        const char *twin = slot ? twin_name(name, &arena) : NULL;
        out->failed |= !twin;
        buffer_append(out, copied, (size_t)(token.start - copied));
        buffer_quote(out, '"', twin ? twin : "");
        copied = sql;
    }
    if (out->size) buffer_puts(out, copied);
    map_free(&spellings);
    arena_free(&arena);
}

/* The text in quotes after `lead` in a message; NULL if there is none. */
static char *quoted_after(const char *message, const char *lead, Arena *arena) {
    const char *start = strstr(message, lead);
    if (!start) return NULL;
    start += strlen(lead);
    return arena_strndup(arena, start, strcspn(start, "\""));
}

static char *missing_column(const char *message, Arena *arena) {
    static const char *const leads[] = {"Referenced column \"", "have a column named \"",
                                        "Column \""};
    char *name = NULL;
    for (size_t i = 0; !name && i < COUNT_OF(leads); i++)
        name = quoted_after(message, leads[i], arena);
    return name;
}

typedef struct {
    Token token;
    const char *name, *table; /* the table is "" unless the name is qualified */
    bool is_reverted;
} Mention;

static Status find_mentions(Session *session, const char *sql, Mention **out, size_t *count,
                            Error *err) {
    Arena *arena = &session->statement_arena;
    Token before[2] = {{0}, {0}};
    for (Token token; (token = token_next(&sql)).kind != TOKEN_END;
         before[0] = before[1], before[1] = token) {
        const char *after = sql;
        if ((token.kind != TOKEN_WORD && token.kind != TOKEN_NAME) ||
            token_is(token_next(&after), "("))
            continue;
        const char *name = token_text(token, arena),
                   *table = token_is(before[1], ".") ? token_text(before[0], arena) : "";
        if (!name || !table) return error_nomem(err);
        if (!find_twin(session, name, strcmp, 0)) continue;
        if (!(*out = arena_grow(arena, *out, *count, sizeof **out))) return error_nomem(err);
        (*out)[(*count)++] = (Mention){token, name, table, false};
    }
    return ST_OK;
}

static const char *rename_mentions(const char *sql, const Mention *mentions, size_t count,
                                   Arena *arena) {
    Buffer text = {0};
    for (const Mention *mention = mentions; mention < mentions + count; mention++) {
        const char *twin = twin_name(mention->name, arena);
        text.failed |= !twin;
        if (mention->is_reverted || !twin) continue;
        buffer_append(&text, sql, (size_t)(mention->token.start - sql));
        buffer_quote(&text, '"', twin);
        sql = mention->token.start + mention->token.length;
    }
    buffer_puts(&text, sql);
    const char *copy = text.failed ? NULL : arena_strdup(arena, buffer_text(&text));
    buffer_free(&text);
    return copy;
}

/* A name that the binder cannot find with its suffix belongs to some other table. */
static bool revert_rejected(const char *message, Mention *mentions, size_t count, Arena *arena) {
    char *name = missing_column(message, arena);
    const char *table =
        strstr(message, "have a column named") ? quoted_after(message, "\"", arena) : "";
    bool has_reverted = false;
    if (!name || !table || !twins_strip(name)) return false;
    for (Mention *mention = mentions; mention < mentions + count; mention++)
        if (!mention->is_reverted && !strcmp(mention->name, name) &&
            !strcasecmp(mention->table, table))
            has_reverted = mention->is_reverted = true;
    return has_reverted;
}

Status twins_prepare(Session *session, const char **sql, duckdb_prepared_statement *out,
                     Error *err) {
    Arena *arena = &session->statement_arena;
    const char *original = *sql;
    for (size_t known = 0;;) {
        /* Binding stops at the first missing name, before it meets the later sources. */
        size_t met = session->table_twin_count;
        for (const Call *call = session->calls; call; call = call->next) met++;
        if (met == known) return session_failure(session, duckdb_prepare_error(*out), err);
        known = met;
        Mention *mentions = NULL;
        size_t count = 0;
        TRY(find_mentions(session, original, &mentions, &count, err));
        do {
            duckdb_destroy_prepare(out);
            if (!(*sql = rename_mentions(original, mentions, count, arena)))
                return error_nomem(err);
            if (session_try_prepare(session, *sql, out)) return ST_OK;
        } while (revert_rejected(duckdb_prepare_error(*out), mentions, count, arena));
    }
}

void explain_missing_column(const Session *session, Error *err) {
    Arena arena = {0};
    const char *name = missing_column(err->text, &arena);
    if (name) nearest_suggest(session, name, err);
    const char *twin = name ? find_twin(session, name, strcasecmp, 1) : NULL;
    if (twin && !find_twin(session, name, strcmp, 0))
        error_format(err, "\"%s\" could mean \"%s\" or \"%s\": spell one of them exactly", name,
                     find_twin(session, name, strcasecmp, 0), twin);
    for (const Call *call = session->calls; name && call; call = call->next)
        for (size_t i = 0; call->collection && i < call->collection->table.withheld_count; i++)
            if (!(twin ? strcmp : strcasecmp)(call->collection->table.withheld[i].name, name))
                error_format(err, "%s", call->collection->table.withheld[i].reason);
    arena_free(&arena);
}
