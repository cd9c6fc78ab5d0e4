/* Partitions are ranges of a time column within one table. Each store skips by time already,
 * through its zone maps or an index, so what a rule adds is the names by which old rows are
 * dropped. */
#include <stdio.h>

#include "ingest/command.h"

#define MICROS_PER_DAY (SECONDS_PER_DAY * MICROS_PER_SECOND)

typedef struct {
    json_int_t count;
    int unit;
    const char *column;
} Rule;

typedef struct {
    int64_t start, end;
    char date[32];
} Partition;

Status set_partition(Command *command, Error *err) {
    char database[256], table[256], given[256], scope[TABLE_NAME_ROOM], column[LONGEST_NAME + 1];
    int used = 0;
    int64_t count;
    TimeUnit unit;
    if (sscanf(command->subject, "%255s %255s using %255s by %n", database, table, given, &used) !=
            3 ||
        !used || !parse_period(command->subject + used, &count, &unit) || !count ||
        unit < UNIT_HOUR)
        return error_set(
            err, ST_INVALID,
            "expected partition DBMS TABLE using COLUMN by [N] hour, day, week, month or year");
    TRY(table_name(database, table, scope, err));
    TRY(name_normalize(span_of(given), column, err));
    if (!strcmp(table, "*")) *strchr(scope, '.') = '\0';
    if (json_object_set_new(command->ingest->partitions, scope,
                            json_pack("[Iis]", (json_int_t)count, unit, column)))
        return error_nomem(err);
    return command_remember(command, "partition", scope, err);
}

static int64_t month_start(int64_t year, int64_t months) {
    return date_to_days((Date){year + months / 12, (int)(months % 12) + 1, 1}) * MICROS_PER_DAY;
}

/* Slots restart with the unit above, and are numbered from 0 unless each is one unit long. */
static Partition partition_at(const Rule *rule, int64_t time) {
    int64_t day = floor_div(time, MICROS_PER_DAY),
            count = rule->count * (rule->unit == UNIT_WEEK ? 7 : 1);
    Date date = date_from_days(day);
    Partition found;
    int64_t year = date.year, slot, parent_end = INT64_MAX;
    if (rule->unit == UNIT_YEAR) {
        year = floor_div(year, count) * count;
        found = (Partition){month_start(year, 0), month_start(year + count, 0), ""};
        snprintf(found.date, sizeof found.date, "%04d", (int)year);
    } else if (rule->unit == UNIT_MONTH) {
        slot = (date.month - 1) / count;
        found = (Partition){month_start(year, slot * count),
                            month_start(year, MIN(slot * count + count, 12)), ""};
        snprintf(found.date, sizeof found.date, "%04d_%02d", (int)year, (int)slot + (count == 1));
    } else {
        bool by_hour = rule->unit == UNIT_HOUR;
        int64_t parent = by_hour ? day * MICROS_PER_DAY : month_start(year, date.month - 1),
                step = count * (by_hour ? MICROS_PER_DAY / 24 : MICROS_PER_DAY);
        parent_end = by_hour ? parent + MICROS_PER_DAY : month_start(year, date.month);
        slot = (time - parent) / step;
        found = (Partition){parent + slot * step, parent + (slot + 1) * step, ""};
        int length = snprintf(found.date, sizeof found.date, "%04d_%02d_%02d", (int)year,
                              date.month, by_hour ? date.day : (int)slot + (count == 1));
        if (by_hour)
            snprintf(found.date + length, sizeof found.date - (size_t)length, "_%02d", (int)slot);
    }
    found.end = MIN(found.end, parent_end);
    return found;
}

/* Appends [name, start, end] for each partition that has rows, oldest first. */
static Status list_partitions(Link *link, const Rule *rule, json_t *list, Error *err) {
    const char *column = link_quote(link, '"', rule->column);
    char start[TIME_ROOM], end[TIME_ROOM] = "0001-01-01 00:00:00";
    for (bool has_more = true; has_more;) {
        json_t *rows;
        int64_t time;
        Status st = link_run(link, &rows, err, "SELECT min(t.%s) FROM %s AS t WHERE t.%s >= '%s'",
                             column, link->sql_name, column, end);
        has_more = !st && !json_is_null(first_cell(rows, 0));
        if (has_more && !text_to_time(span_of(string_text(first_cell(rows, 0))), &time))
            st = error_set(err, ST_INVALID, "%s has values that are no times", rule->column);
        json_decref(rows);
        if (st || !has_more) return st;
        Partition found = partition_at(rule, time);
        json_t *name = json_sprintf("par_%s_%s_%c%02d_%s", link->table, found.date,
                                    *unit_names[rule->unit], (int)rule->count, rule->column);
        if (json_array_append_new(list, json_pack("[oss]", name, time_text(found.start, start),
                                                  time_text(found.end, end))))
            return error_nomem(err);
        has_more = *end != '+' && end[4] == '-';
    }
    return ST_OK;
}

static Status find_rule(Command *command, const char *name, Rule *rule, Error *err) {
    TRY(command->status);
    pthread_mutex_lock(&command->ingest->commanding);
    json_t *found =
        command_keep(command, json_incref(scoped_member(command->ingest->partitions, name)));
    pthread_mutex_unlock(&command->ingest->commanding);
    return json_unpack(found, "[Iis]", &rule->count, &rule->unit, &rule->column)
               ? error_set(err, ST_NOT_FOUND, "%s is not partitioned", name)
               : ST_OK;
}

/* Text would be compared as text, and the wrong rows dropped. */
static Status check_column(Link *link, const Rule *rule, Error *err) {
    json_t *rows;
    Status st = link->driver->describe(link, &rows, err);
    bool is_time = false;
    for (size_t i = 1; !st && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (!strcmp(string_text(json_array_get(row, 0)), rule->column))
            is_time = words_have("timestamp* date*", string_text(json_array_get(row, 1)));
    }
    if (!st && json_array_size(rows) < 2)
        st = error_set(err, ST_NOT_FOUND, "there is no table %s", link->name);
    json_decref(rows);
    return st || is_time ? st
                         : error_set(err, ST_INVALID, "%s has no column of times named %s",
                                     link->name, rule->column);
}

static Status drop_listed(Command *command, Link *link, const Rule *rule, json_t *list,
                          Error *err) {
    const char *wanted = command->subject, *column = link_quote(link, '"', rule->column);
    size_t count = json_array_size(list), keep = option_number(command, "keep", 0, 0, UINT32_MAX),
           first = 0;
    TRY(command->status);
    size_t end = count - MIN(keep, count);
    if (!*wanted && !json_object_get(command->options, "keep")) end = count > 1;
    if (*wanted && strcmp(wanted, "*") != 0) {
        while (first < count &&
               strcasecmp(string_text(json_array_get(json_array_get(list, first), 0)), wanted) != 0)
            first++;
        if (first == count)
            return error_set(err, ST_NOT_FOUND, "%s has no partition %s", link->name, wanted);
        end = MIN(end, first + 1);
    }
    if (first >= end) return ST_OK;
    return link_run(link, NULL, err, "DELETE FROM %s WHERE %s >= '%s' AND %s < '%s'",
                    link->sql_name, column,
                    string_text(json_array_get(json_array_get(list, first), 1)), column,
                    string_text(json_array_get(json_array_get(list, end - 1), 2)));
}

static Status visit_partitions(Command *command, const char *name, json_t *list, bool drops,
                               Error *err) {
    Rule rule;
    Link *link;
    TRY(find_rule(command, name, &rule, err));
    TRY(command_link(command, name, &link, err));
    Status st = check_column(link, &rule, err);
    if (!st) st = list_partitions(link, &rule, list, err);
    if (!st && drops) st = drop_listed(command, link, &rule, list, err);
    return link_return(link, st);
}

Status drop_partition(Command *command, Error *err) {
    if (json_has(command->options, "table", "*"))
        option_fail(command, "table", "the name of one table");
    return visit_partitions(command, option_table(command), command_keep(command, json_array()),
                            true, err);
}

Status get_partitions(Command *command, Error *err) {
    json_t *rows = command_keep(command, json_array()), *declared;
    if (json_object_get(command->options, "table")) {
        TRY(visit_partitions(command, option_table(command), rows, false, err));
        return reply_rows(command, rows, "Partition|From|Before", err);
    }
    const char *scope;
    bool is_json = reply_wants_json(command);
    pthread_mutex_lock(&command->ingest->commanding);
    json_object_foreach(command->ingest->partitions, scope, declared) {
        Rule rule;
        if (json_unpack(declared, "[Iis]", &rule.count, &rule.unit, &rule.column)) continue;
        const char *any = strchr(scope, '.') ? "" : ".*";
        reply_add(command, rows,
                  json_pack("[s+Iss]", scope, any, rule.count, unit_names[rule.unit], rule.column));
        if (!is_json)
            buffer_printf(command->out, "%s%s : (%d, '%s%s', '%s')\n", scope, any, (int)rule.count,
                          unit_names[rule.unit], rule.count > 1 ? "s" : "", rule.column);
    }
    pthread_mutex_unlock(&command->ingest->commanding);
    return is_json ? reply_rows(command, rows, "Table|Count|Unit|Column", err) : command->status;
}
