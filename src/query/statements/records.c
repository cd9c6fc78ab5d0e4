/* The steps that statements over records share. */
#include "query/statements/statements.h"

PutMode put_mode(Parser *parser) {
    bool if_absent = parser_accept(parser, "IF NOT EXISTS");
    return parser->replaces ? PUT_ANYWAY : if_absent ? PUT_IF_ABSENT : PUT_NEW;
}

/* A NULL record removes, where PUT_NEW demands that there was one. */
static Status put(Query *query, Change *change, RecordKind kind, const char *name, json_t *record,
                  PutMode mode, Error *err) {
    json_t *existing;
    change_lock(change);
    TRY(query_record(query, kind, name, &existing, err));
    if (mode == PUT_NEW && record && existing) return record_exists(kind, name, err);
    if (mode == PUT_NEW && !record && !existing) return record_missing(kind, name, err);
    return existing && mode == PUT_IF_ABSENT ? ST_OK : change_put(change, kind, name, record, err);
}

Status record_store(Query *query, RecordKind kind, json_t *record, PutMode mode, Error *err) {
    if (!record) return error_nomem(err);
    Change change;
    TRY(query_change(query, &change, err));
    return change_end(&change,
                      put(query, &change, kind, json_text(record, "name"), record, mode, err), err);
}

Status record_drop(Parser *parser, RecordKind kind, Error *err) {
    PutMode mode = parser_accept(parser, "IF EXISTS") ? PUT_ANYWAY : PUT_NEW;
    const char *name = parser_name(parser, "a name");
    TRY(parser_finish(parser));
    Change change;
    TRY(query_change(parser->query, &change, err));
    return change_end(&change, put(parser->query, &change, kind, name, NULL, mode, err), err);
}
