#include "engine/tabular_filter.h"

#include "engine/tabular.h"

bool tabular_wants_plan(Session *session) {
    const FileGroup *group;
    for (size_t i = 0; (group = tabular_group(session, i)); i++)
        if (group->call->format->uses_conditions) return true;
    return false;
}

/* Does without the filters that cannot be written; false if none is left. */
static bool write_filters(Terms filters, Buffer *sql) {
    size_t start = sql->size;
    for (size_t i = 0; i < filters.count; i++) {
        size_t before = sql->size;
        if (before > start) buffer_puts(sql, " AND ");
        if (!term_write(filters.items[i], sql)) sql->size = before;
    }
    return sql->size > start;
}

static bool write_scans(const FileGroup *group, const PlannedScan *scans, Buffer *sql) {
    for (const PlannedScan *scan = scans; scan; scan = scan->next) {
        if (scan->group != group) continue;
        if (sql->size) buffer_puts(sql, " OR ");
        if (!write_filters(scan->filters, sql)) return false;
    }
    return sql->size && !sql->failed;
}

Status tabular_pushdown(Session *session, const Plan *plan, Error *err) {
    if (!session->engine->options.settings->enable_pruning) return ST_OK;
    FileGroup *group;
    for (size_t i = 0; (group = tabular_group(session, i)); i++) {
        Buffer sql = {0};
        bool is_written = write_scans(group, plan->other_scans, &sql);
        if (is_written)
            group->condition = arena_strdup(&session->statement_arena, buffer_text(&sql));
        buffer_free(&sql);
        if (is_written && !group->condition) return error_nomem(err);
    }
    return ST_OK;
}
