#include "format/odv/odv.h"
#include "format/text/guess.h"
#include "format/text/number.h"

enum { MAX_COLUMNS = 100000 };

/* The text after the first `mark`; its `at` is NULL if there is none. */
static Span after(Span text, const char *mark) {
    const char *found = text.size ? memmem(text.at, text.size, mark, strlen(mark)) : NULL;
    return found ? span_skip(text, (size_t)(found - text.at) + strlen(mark)) : (Span){0};
}

static Span before(Span text, const char *mark) {
    Span rest = after(text, mark);
    return rest.at ? (Span){text.at, text.size - rest.size - strlen(mark)} : text;
}

static Span between(Span text, const char *open, const char *close) {
    return before(after(text, open), close);
}

/* "Depth [m]" is Depth in m. */
static Span split_unit(Span label, Span *unit) {
    const char *open =
        label.size && label.at[label.size - 1] == ']' ? memrchr(label.at, '[', label.size) : NULL;
    if (!open || open == label.at) return label;
    *unit = span_trim((Span){open + 1, (size_t)(label.at + label.size - open) - 2});
    return span_trim((Span){label.at, (size_t)(open - label.at)});
}

static bool set_value_type(OdvColumn *column, Span word) {
    static const struct {
        const char *word;
        Type type;
    } types[] = {{"TEXT", TYPE_TEXT},   {"INDEXED_TEXT", TYPE_TEXT},
                 {"FLOAT", TYPE_F32},   {"DOUBLE", TYPE_F64},
                 {"INTEGER", TYPE_I64}, {"UNSIGNED_INTEGER", TYPE_I64},
                 {"SHORT", TYPE_I64},   {"SIGNED_SHORT", TYPE_I64},
                 {"BYTE", TYPE_I64},    {"SIGNED_BYTE", TYPE_I64}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!span_is(before(word, ":"), types[i].word)) continue;
        if (column->type != TYPE_TIME) column->type = types[i].type;
        return column->is_typed = true;
    }
    return false;
}

/* Takes off endings such as :METAVAR:TEXT:20. */
static Span strip_suffixes(OdvColumn *column, Span label) {
    Span plain = label;
    for (Span rest = after(label, ":"); rest.at; rest = after(rest, ":")) {
        bool is_meta = span_is(before(rest, ":"), "METAVAR"),
             is_role = is_meta || span_is(before(rest, ":"), "PRIMARYVAR");
        if (!is_role && !set_value_type(column, rest)) continue;
        plain.size = MIN(plain.size, (size_t)(rest.at - label.at) - 1);
        column->is_placed |= is_role;
        column->is_of_station |= is_meta;
    }
    return span_trim(plain);
}

/* The labels that the format fixes. */
static void recognise(OdvColumn *column, Span name) {
    static const struct {
        const char *name;
        Type type;
        bool starts_station;
    } known[] = {{"Cruise", TYPE_TEXT, true},    {"Station", TYPE_TEXT, true},
                 {"Longitude", TYPE_F64, true},  {"Latitude", TYPE_F64, true},
                 {"Type", TYPE_TEXT, false},     {"LOCAL_CDI_ID", TYPE_TEXT, false},
                 {"EDMO_code", TYPE_I64, false}, {"Bot. Depth", TYPE_F64, false},
                 {"Bot.Depth", TYPE_F64, false}};
    bool is_station_time = span_starts_with(name, "yyyy-mm-dd");
    if (is_station_time || span_is(name, "time_ISO8601")) {
        column->type = TYPE_TIME;
        column->is_typed = column->is_placed = true;
        column->is_of_station |= is_station_time;
    }
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!span_is(name, known[i].name)) continue;
        if (!column->is_typed) column->type = known[i].type;
        column->is_typed = column->is_placed = column->is_of_station = true;
        column->starts_station = known[i].starts_station;
    }
}

typedef struct {
    Odv *odv;
    Arena *arena;
    Map by_name, by_label;
} Header;

/* A repeated name keeps its unit, and if that is not enough gets a number. */
static Status name_column(Header *header, OdvColumn *column, Span name, const char *ending,
                          Error *err) {
    size_t position = (size_t)(column - header->odv->columns);
    for (int attempt = !name.size * 2;; attempt++) {
        Span stem = attempt == 1 && !column->is_flag ? column->label : name;
        const char *text = name_copy(header->arena, stem.at, stem.size);
        if (text)
            text = attempt < 2 ? arena_printf(header->arena, "%s%s", text, ending)
                               : arena_printf(header->arena, "%s%s_%zu", *text ? text : "column",
                                              ending, position + (size_t)attempt - 2);
        MapSlot *slot = text ? map_put(&header->by_name, NULL, text, strlen(text)) : NULL;
        if (!slot) return error_nomem(err);
        if (slot->value) continue;
        slot->value = column;
        column->name = text;
        return ST_OK;
    }
}

/* QV:schema belongs to the variable before it, and QV:schema:label to the one that it names. */
static Status add_flag(Header *header, OdvColumn *column, const OdvColumn *previous, Error *err) {
    Span unit, target = after(after(column->label, ":"), ":");
    const OdvColumn *owner =
        target.size ? map_get(&header->by_label, target.at, target.size) : previous;
    column->is_flag = column->is_typed = column->is_placed = true;
    column->type = TYPE_TEXT;
    column->owner = (size_t)((owner ? owner : column) - header->odv->columns);
    Span name = owner ? (Span){owner->name, strlen(owner->name)} : split_unit(target, &unit);
    return name_column(header, column, name, "_qc", err);
}

static Status add_variable(Header *header, OdvColumn *column, Error *err) {
    column->label = strip_suffixes(column, column->label);
    Span name = split_unit(column->label, &column->notes[ODV_UNITS]);
    if (!map_get(&header->by_name, name.at, name.size)) recognise(column, name);
    MapSlot *slot = map_put(&header->by_label, NULL, column->label.at, column->label.size);
    if (!slot) return error_nomem(err);
    if (!slot->value) slot->value = column;
    return name_column(header, column, name, "", err);
}

static Status add_columns(Header *header, const Records *labels, Error *err) {
    Odv *odv = header->odv;
    Record record = *records_items(labels);
    odv->column_count = record_width(labels, record, '"');
    if (odv->column_count > MAX_COLUMNS)
        return error_set(err, ST_LIMIT, "more than %d columns", MAX_COLUMNS);
    if (!(odv->columns = ARENA_NEW(header->arena, OdvColumn, odv->column_count)))
        return error_nomem(err);
    const OdvColumn *previous = NULL;
    for (size_t c = 0; c < odv->column_count; c++) {
        OdvColumn *column = &odv->columns[c];
        column->label = odv_cell(labels, record, c);
        bool is_flag = span_starts_with(column->label, "QV:") || span_is(column->label, "QF");
        TRY(is_flag ? add_flag(header, column, previous, err) : add_variable(header, column, err));
        if (!is_flag) previous = column;
        if (column->starts_station) odv->key_end = c + 1;
    }
    if (odv->key_end) return ST_OK;
    return error_set(err, ST_CORRUPT,
                     "not an ODV spreadsheet: the first line after the // comments must have "
                     "labels between tabs or semicolons, such as Cruise and Station");
}

static void apply_declaration(const Header *header, Span line) {
    Span label = span_trim(between(line, "label=\"", "\""));
    OdvColumn *column = label.size ? map_get(&header->by_label, label.at, label.size) : NULL;
    if (!column) return;
    set_value_type(column, between(line, " value_type=\"", "\""));
    column->notes[ODV_QF_SCHEMA] = between(line, " qf_schema=\"", "\"");
    column->notes[ODV_COMMENT] = between(line, " comment=\"", "\"");
    column->is_placed = true;
    column->is_of_station = span_starts_with(line, "//<MetaVariable>");
    column->starts_station &= column->is_of_station;
}

static void apply_mapping(const Header *header, Span line) {
    Span name = span_trim(between(line, "SDN:LOCAL:", "</subject>"));
    OdvColumn *column = name.size ? map_get(&header->by_name, name.at, name.size) : NULL;
    if (!column) return;
    column->notes[ODV_PARAMETER_URN] = between(line, "<object>", "<");
    column->notes[ODV_UNIT_URN] = between(line, "<units>", "<");
    column->is_placed = true;
}

static Status apply_indicators(Odv *odv, Span line, Error *err) {
    for (Span rest = between(line, ">", "<"); rest.size; rest = after(rest, " ")) {
        double value;
        if (!span_to_number(before(rest, " "), '.', &value)) continue;
        if (odv->missing_count == MAX_MISSING_INDICATORS)
            return error_set(err, ST_LIMIT, "more than %d missing value indicators",
                             MAX_MISSING_INDICATORS);
        odv->missing[odv->missing_count++] = value;
    }
    return ST_OK;
}

static Status apply_comments(const Header *header, Span comments, Error *err) {
    while (comments.size) {
        Span line = span_take_line(&comments);
        if (span_starts_with(line, "//<MetaVariable>") ||
            span_starts_with(line, "//<DataVariable>"))
            apply_declaration(header, line);
        if (span_starts_with(line, "//<subject>")) apply_mapping(header, line);
        if (span_starts_with(line, "//<MissingValueIndicators>"))
            TRY(apply_indicators(header->odv, line, err));
    }
    return ST_OK;
}

Status odv_read_header(Span text, bool is_whole, Arena *arena, Odv *out, size_t *size, Error *err) {
    Span start = span_skip(text, span_starts_with(text, "\xef\xbb\xbf") ? 3 : 0), rest = start,
         line = {0};
    while (rest.size && !odv_holds_data(line)) line = span_take_line(&rest);
    *size = odv_holds_data(line) && (rest.size || is_whole) ? text.size - rest.size : 0;
    if (!*size)
        return is_whole ? error_set(err, ST_CORRUPT, "not an ODV spreadsheet: it has no labels")
                        : ST_OK;

    out->delimiter =
        !memchr(line.at, '\t', line.size) && memchr(line.at, ';', line.size) ? ';' : '\t';
    Header header = {.odv = out, .arena = arena};
    Records labels = {0};
    Status st = records_split(&labels, line, (Punctuation){.delimiter = out->delimiter}, true, err);
    if (!st) st = add_columns(&header, &labels, err);
    if (!st) st = apply_comments(&header, (Span){start.at, (size_t)(line.at - start.at)}, err);
    records_free(&labels);
    map_free(&header.by_name);
    map_free(&header.by_label);
    return st;
}

static void settle_column(const Odv *odv, OdvColumn *column, const Records *rows,
                          bool is_before_flags) {
    Guess guess = {0};
    bool is_on_later_rows = false;
    for (const Record *row = records_items(rows); row < records_items(rows) + records_count(rows);
         row++) {
        Span cell = odv_cell(rows, *row, (size_t)(column - odv->columns));
        guess_add(&guess, cell);
        if (!column->is_placed && cell.size && !is_on_later_rows)
            is_on_later_rows = !odv_starts_station(odv, rows, *row);
    }
    if (!column->is_placed) column->is_of_station = is_before_flags && !is_on_later_rows;
    column->point = guess_point(guess) == ',' ? ',' : '.';
    column->has_groups = guess_saw_groups(guess);
    CellKind kind = guess_kind(guess);
    bool is_number =
        (kind == CELLS_INTEGER && (column->has_groups || !guess_may_be_codes(guess))) ||
        kind == CELLS_NUMBER ||
        (kind == CELLS_EMPTY && (!column->is_of_station || column->notes[ODV_UNITS].size));
    if (!column->is_typed) column->type = is_number ? TYPE_F64 : TYPE_TEXT;
}

void odv_settle_columns(Odv *odv, const Records *rows) {
    /* The station's columns come first, and the first data variable is the first with a flag. */
    size_t first_data = 0;
    for (const OdvColumn *flag = odv->columns + odv->column_count; flag-- > odv->columns + 1;)
        if (flag->is_flag && odv->columns + flag->owner == flag - 1 && !flag[-1].is_of_station)
            first_data = flag->owner;
    for (size_t c = 0; c < odv->column_count; c++) {
        OdvColumn *column = &odv->columns[c];
        if (column->is_flag)
            column->is_of_station = odv->columns[column->owner].is_of_station;
        else
            settle_column(odv, column, rows, c < first_data);
    }
}
