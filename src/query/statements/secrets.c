#include "query/describe.h"
#include "query/statements/statements.h"

static Status create(Parser *parser, bool is_persistent, Error *err) {
    Query *query = parser->query;
    PutMode mode = put_mode(parser);
    const char *name = parser_name(parser, "the secret's name");
    json_t *options = parser_options(parser), *secret;
    TRY(parser_finish(parser));
    if (!is_persistent && !query->lake->is_server)
        return error_set(err, ST_INVALID,
                         "with no server running, only a PERSISTENT secret outlives its statement");
    TRY(secret_make(&query->lake->keys, name, options, is_persistent, &secret, err));
    return record_store(query, RECORD_SECRET, query_keep(query, secret), mode, err);
}

Status create_secret(Parser *parser, Error *err) {
    return create(parser, false, err);
}

Status create_persistent_secret(Parser *parser, Error *err) {
    return create(parser, true, err);
}

Status drop_secret(Parser *parser, Error *err) {
    return record_drop(parser, RECORD_SECRET, err);
}

Status show_secrets(Parser *parser, Error *err) {
    Query *query = parser->query;
    json_t *secrets;
    TRY(parser_finish(parser));
    TRY(query_records(query, RECORD_SECRET, &secrets, err));
    json_t *rows = query_keep(query, json_deep_copy(secrets));
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_del(json_array_get(rows, i), "sealed");
    return query_answer_rows(query, "name,type,scope,option_keys,persistent BOOLEAN", rows, err);
}
