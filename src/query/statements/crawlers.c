#include "catalog/crawler.h"
#include "query/describe.h"

#include "query/statements/statements.h"

Status crawler_define(Query *query, json_t *given, Error *err) {
    json_t *crawler;
    TRY(query_require_admin(query, "CREATE CRAWLER", err));
    TRY(crawler_complete(given, &crawler, err));
    return record_store(query, RECORD_CRAWLER, query_keep(query, crawler), PUT_ANYWAY, err);
}

Status create_crawler(Parser *parser, Error *err) {
    PutMode mode = put_mode(parser);
    const char *name = parser_name(parser, "the crawler's name");
    const char *prefix = parser_accept(parser, "ON") ? parser_string(parser, "a folder") : NULL;
    json_t *options = parser_accept(parser, "WITH") ? parser_options(parser) : NULL, *crawler;
    TRY(parser_finish(parser));
    TRY(crawler_from_options(name, prefix, options, &crawler, err));
    return record_store(parser->query, RECORD_CRAWLER, query_keep(parser->query, crawler), mode,
                        err);
}

Status drop_crawler(Parser *parser, Error *err) {
    return record_drop(parser, RECORD_CRAWLER, err);
}

Status show_crawlers(Parser *parser, Error *err) {
    json_t *crawlers;
    TRY(parser_finish(parser));
    TRY(query_records(parser->query, RECORD_CRAWLER, &crawlers, err));
    Buffer sql = {0};
    buffer_puts(&sql,
                "SELECT * REPLACE (array_to_string(format_filter, ',') AS format_filter) FROM (");
    sql.failed |= rows_query("name,target_prefix,format_filter VARCHAR[],detect_partitions BOOLEAN,"
                             "schedule_secs UBIGINT,event_driven BOOLEAN,table_naming,options",
                             crawlers, &sql, err) != ST_OK;
    buffer_puts(&sql, ")");
    return query_answer(parser->query, &sql, err);
}

/* Gives a table the name that its files had before, or else one that no other group of this
 * crawler has: its folder's, then that with _2, _3 and so on. */
static Status settle_name(Query *query, json_t *table, json_t **existing, Error *err) {
    const char *stem = arena_strdup(&query->arena, json_text(table, "name")), *name = stem;
    for (size_t n = 2; name; name = arena_printf(&query->arena, "%s_%zu", stem, n++)) {
        TRY(query_record(query, RECORD_TABLE, name, existing, err));
        if (!json_has(*existing, "crawler", json_text(table, "crawler")) ||
            crawled_alike(*existing, table))
            break;
    }
    return json_object_set_new(table, "name", json_string(name)) ? error_nomem(err) : ST_OK;
}

static Status replace_in(Query *query, Change *change, json_t *table, const json_t *existing,
                         Error *err) {
    json_t *now;
    change_lock(change);
    TRY(query_record(query, RECORD_TABLE, json_text(table, "name"), &now, err));
    if (now != existing) return error_set(err, ST_EXISTS, "it was changed by another statement");
    return change_put(change, RECORD_TABLE, json_text(table, "name"), table, err);
}

static Status replace(Query *query, json_t *table, const json_t *existing, Error *err) {
    if (json_equal(table, existing)) return ST_OK;
    Change change;
    TRY(table_try(query, table, err));
    TRY(query_change(query, &change, err));
    return change_end(&change, replace_in(query, &change, table, existing, err), err);
}

static Status register_table(Query *query, json_t *table, json_t *report, Error *err) {
    json_t *existing = NULL;
    TRY(settle_name(query, table, &existing, err));
    json_t *entry = json_incref(json_object_get(table, "name"));
    const char *list = existing ? "updated" : "created";
    if (existing && !crawled_alike(existing, table)) {
        list = "skipped";
    } else if (replace(query, table, existing, err)) {

        list = "failed";
        json_t *cause = json_string(err->text);
        entry = json_pack("[o,o]", entry, cause ? cause : json_string("its files cannot be read"));
    }
    if (json_array_append_new(json_object_get(report, list), entry)) return error_nomem(err);
    return access_check_cancelled(&query->access, err);
}

Status crawler_run(Query *query, const char *name, json_t **out, Error *err) {
    json_t *crawler;
    TRY(query_require_admin(query, "RUN CRAWLER", err));
    TRY(query_record(query, RECORD_CRAWLER, name, &crawler, err));
    if (!crawler) return record_missing(RECORD_CRAWLER, name, err);
    Crawl found;
    Status st = crawl(&query->access, crawler, json_text(crawler, "target_prefix"), &found, err);
    json_t *report = query_keep(
        query, json_pack("{s:s,s:I,s:[],s:[],s:[],s:[],s:I}", "crawler", name, "discovered",
                         (json_int_t)json_array_size(found.tables), "created", "updated", "skipped",
                         "failed", "skipped_files", (json_int_t)found.skipped_files));
    if (!st && !report) st = error_nomem(err);
    for (size_t i = 0; !st && i < json_array_size(found.tables); i++)
        st = register_table(query, json_array_get(found.tables, i), report, err);
    json_decref(found.tables);
    *out = st ? NULL : json_incref(report);
    return st;
}

Status run_crawler(Parser *parser, Error *err) {
    const char *name = parser_name(parser, "a crawler");
    json_t *report;
    TRY(parser_finish(parser));
    TRY(crawler_run(parser->query, name, &report, err));
    return query_answer_rows(
        parser->query,
        "crawler,discovered UBIGINT,created,updated,skipped,failed,skipped_files UBIGINT",
        query_keep(parser->query, json_pack("[o]", report)), err);
}

/* The table's crawler may be gone, so one is made from the table. */
Status crawled_table_refresh(Query *query, json_t *table, Error *err) {
    json_t *crawler =
        query_keep(query, json_pack("{s:s,s:O,s:b}", "name", json_text(table, "crawler"), "options",
                                    json_object_get(table, "options"), "detect_partitions",
                                    json_count(table, "partitions") > 0));
    if (!crawler) return error_nomem(err);
    Crawl found;
    Status st = crawl(&query->access, crawler, json_text(table, "location"), &found, err);
    const json_t *groups = query_keep(query, found.tables);
    TRY(st);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        json_t *group = json_array_get(groups, i);
        if (!crawled_alike(group, table)) continue;
        if (json_object_set(group, "name", json_object_get(table, "name"))) return error_nomem(err);
        return replace(query, group, table, err);
    }
    return error_set(err, ST_NOT_FOUND, "no file of table '%s' is left", json_text(table, "name"));
}
