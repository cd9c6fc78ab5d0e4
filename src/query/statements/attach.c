/* Another server's catalog under a name of ours. The record is {name, location, options}. */
#include "base/log.h"
#include "query/member.h"
#include "query/remotes.h"
#include "query/statements/statements.h"
#include "query/system.h"

static Status try_server(Query *query, const json_t *record, Error *err) {
    Remote remote;
    ForeignTable *table;
    TRY(remotes_describe(query, record, &remote, err));
    remote.from = "SELECT 1";
    remote.is_statement = true;
    TRY(flight_open(&remote, &table, err));
    table->driver->close(table);
    return ST_OK;
}

/* Without a key a server keeps the login in memory, as it does a secret that is not persistent. */
static Status protect_login(Query *query, json_t *record, Error *err) {
    Status st = query->lake->keys.has_lasting || !query->lake->is_server
                    ? remotes_seal(query, record, err)
                    : ST_OK;
    const json_t *options = json_member(record, "options");
    if (st || (!json_member(options, "password") && !json_member(options, "token"))) return st;
    log_write(LOG_WARN,
              "'%s' stays attached only until the server stops: storing its login needs "
              "BEACON_SECRETS_KEY",
              json_text(record, "name"));
    return json_object_set_new(record, "persistent", json_false()) ? error_nomem(err) : ST_OK;
}

Status attach_catalog(Parser *parser, Error *err) {
    Query *query = parser->query;
    PutMode mode = put_mode(parser);
    const char *location = parser_string(parser, "the server's URL in single quotes");
    parser_expect(parser, "AS");
    const char *name = parser_name(parser, "a name");
    json_t *options = parser_accept(parser, "WITH") || token_is(parser_peek(parser), "(")
                          ? parser_options(parser)
                          : NULL;
    TRY(parser_finish(parser));
    if (words_have("beacon public", name) || system_has_schema(name))
        return error_set(err, ST_INVALID, "'%s' is a name of this server's own", name);
    if (options) TRY(members_check(options, "tls username password token secret", err));
    json_t *record = query_keep(
        query, json_pack("{s:s,s:s,s:O*}", "name", name, "location", location, "options", options));
    if (!record) return error_nomem(err);
    TRY(protect_login(query, record, err));
    TRY(try_server(query, record, err));
    return record_store(query, RECORD_ATTACHED, record, mode, err);
}

Status detach_catalog(Parser *parser, Error *err) {
    return record_drop(parser, RECORD_ATTACHED, err);
}
