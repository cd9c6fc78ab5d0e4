#include "engine/call.h"

#include <strings.h>

#include "array/units.h"
#include "engine/tree.h"
#include "engine/twins.h"
#include "scan/work_units.h"

Call *call_find(const Session *session, const char *arguments) {
    Call *call = session->calls;
    while (call && !(call->collection && !strcmp(call->arguments, arguments))) call = call->next;
    return call;
}

/* A string or a list of them. An absent argument leaves *out NULL. */
static Status read_strings(const json_t *arguments, const char *name, Arena *arena,
                           const char *const **out, size_t *count, Error *err) {
    const json_t *argument = json_member(arguments, name);
    if (!argument) return ST_OK;
    *count = json_is_array(argument) ? json_array_size(argument) : 1;
    const char **strings = ARENA_NEW(arena, const char *, *count + 1);
    if (!(*out = strings)) return error_nomem(err);
    for (size_t i = 0; i < *count; i++) {
        strings[i] =
            json_string_value(json_is_array(argument) ? json_array_get(argument, i) : argument);
        if (!strings[i])
            return error_set(err, ST_INVALID, "%s must be a string or a list of strings", name);
    }
    return ST_OK;
}

static Status read_listing(Session *session, const char *name, CollectionOptions *options,
                           Error *err) {
    const Engine *engine = session->engine;
    EntryList *listing = ARENA_NEW(&session->statement_arena, EntryList, 1);
    if (!(options->listing = listing)) return error_nomem(err);
    if (!engine->listings) return error_set(err, ST_NOT_FOUND, "no listing is kept as '%s'", name);
    return engine->listings(engine->listings_context, name, session->access,
                            &session->statement_arena, listing, err);
}

Status read_path_arguments(Session *session, const json_t *arguments, CollectionOptions *options,
                           Error *err) {
    Arena *arena = &session->statement_arena;
    TRY(read_strings(arguments, "paths", arena, &options->patterns, &options->pattern_count, err));
    if (!options->pattern_count)
        return error_set(err, ST_INVALID, "paths must name at least one file");
    TRY(read_strings(arguments, "partitions", arena, &options->partitions,
                     &options->partition_count, err));
    options->adds_filename = json_is_true(json_member(arguments, "filename"));
    const char *listing = json_text(arguments, "kept_listing");
    return *listing ? read_listing(session, listing, options, err) : ST_OK;
}

static Status read_arguments(Session *session, const json_t *arguments, CollectionOptions *options,
                             Error *err) {
    Arena *arena = &session->statement_arena;
    if (!(options->format = format_named(json_text(arguments, "format"))))
        return error_set(err, ST_UNSUPPORTED, "no format is named '%s'",
                         json_text(arguments, "format"));
    TRY(read_strings(arguments, "dimensions", arena, &options->table.dimensions,
                     &options->table.dimension_count, err));
    const char *convention = json_text(arguments, "convention");
    if (*convention && strcasecmp(convention, "none") != 0)
        return error_set(err, ST_UNSUPPORTED, "the convention '%s' is not supported", convention);
    options->table.group = json_string_value(json_member(arguments, "group"));
    options->skips_errors = json_is_true(json_member(arguments, "skip_errors"));
    const json_t *is_own_reader = json_member(arguments, "use_rust_reader");
    options->use_library = is_own_reader ? json_is_false(is_own_reader)
                                         : format_uses_library(options->format, options->settings);
    return read_path_arguments(session, arguments, options, err);
}

static Status make_offers(Call *call, const Collection *c, Error *err) {
    Session *session = call->session;
    Arena *arena = &session->statement_arena;
    if (!(call->offers = ARENA_NEW(arena, Offer, 1 + c->column_count + c->table.withheld_count)))
        return error_nomem(err);
    for (size_t i = 0; !session->wanted && !c->column_count && i < c->table.withheld_count; i++)
        if (c->table.withheld[i].is_unreadable)
            return error_set(err, ST_INVALID, "%s", c->table.withheld[i].reason);
    if (!session->wanted && !c->column_count)
        return error_set(err, ST_INVALID, "%s has no variable or attribute that makes a column",
                         c->count == 1 ? c->paths[0] : c->options.patterns[0]);
    /* No star shows it. */
    if (session->wanted) call->offers[call->offer_count++] = ROW_OFFER;
    for (uint32_t i = 0; i < c->column_count; i++) {
        const Column *column = &c->columns[i];
        bool has_rival = !column->has_case_twin && twins_has_rival(session, column->name);
        if (has_rival) TRY(twins_offer(session, column->name, err));
        const char *name =
            column->has_case_twin || has_rival ? twin_name(column->name, arena) : column->name;
        if (!name) return error_nomem(err);
        call->offers[call->offer_count++] = (Offer){name, i, NULL};
    }
    /* Left out, a variable that is off the grid would read as NULL in a union by name. */
    for (size_t i = 0; session->wanted && session->unites_by_name && i < c->table.withheld_count;
         i++) {
        const Withheld *withheld = &c->table.withheld[i];
        bool is_free = wanted_has(session->wanted, withheld->name);
        for (size_t k = 0; is_free && k < call->offer_count; k++)
            is_free = strcasecmp(call->offers[k].name, withheld->name);
        if (is_free)
            call->offers[call->offer_count++] =
                (Offer){withheld->name, NO_COLUMN, withheld->reason};
    }
    return ST_OK;
}

static void release_collection(void *collection) {
    collection_close(collection);
}

Status call_adopt(Call *call, Collection *collection, Error *err) {
    if (!session_defer(call->session, release_collection, collection)) return error_nomem(err);
    call->collection = collection;
    return ST_OK;
}

Call *call_create(Session *session, const char *arguments, CallKind kind) {
    Call *call = ARENA_NEW(&session->statement_arena, Call, 1);
    if (!call) return NULL;
    call->session = session;
    call->arguments = arguments;
    call->kind = kind;
    pthread_mutex_lock(&session->lock);
    Call **tail = &session->calls;
    while (*tail) tail = &(*tail)->next;
    *tail = call;
    pthread_mutex_unlock(&session->lock);
    return call;
}

static Status open_call(Call *call, Error *err) {
    Session *session = call->session;
    const Engine *engine = session->engine;
    json_t *arguments = json_loads(call->arguments, 0, NULL);
    if (!arguments)
        return error_set(err, ST_INVALID,
                         "the arguments must be strings, lists of strings and booleans");
    if (!session_keep_json(session, arguments)) return error_nomem(err);
    CollectionOptions options = {.table.wanted = session->wanted,
                                 .access = session->access,
                                 .settings = engine->options.settings,
                                 .index = engine->options.index,
                                 .headers = engine->headers,
                                 .counters = &call->counters};
    TRY(read_arguments(session, arguments, &options, err));
    Collection *collection;
    TRY(json_object_size(session->unit)
            ? work_unit_open(&options, session->unit, &session->statement_arena, &collection, err)
            : collection_open(&options, &collection, err));
    Status st = make_offers(call, collection, err);
    if (st) collection_close(collection);
    return st ? st : call_adopt(call, collection, err);
}

Status call_bind(Session *session, duckdb_bind_info info, Call **out, Error *err) {
    Arena *arena = &session->statement_arena;
    const char **arguments;
    size_t count;
    TRY(value_strings(bind_argument(info, 0), arena, &arguments, &count, err));
    if (count != 1) return error_set(err, ST_INVALID, "expected one string");
    if ((*out = call_find(session, arguments[0]))) return ST_OK;
    return (*out = call_create(session, arguments[0], CALL_FILES)) ? open_call(*out, err)
                                                                   : error_nomem(err);
}

bool call_shows(const Call *call, const Offer *offer) {
    return offer == call->offers || wanted_has(call->session->probed, offer->name);
}

const Offer *call_offer(const Call *call, size_t position) {
    if (!call->session->probed)
        return position < call->offer_count ? &call->offers[position] : NULL;
    for (const Offer *offer = call->offers; offer < call->offers + call->offer_count; offer++)
        if (call_shows(call, offer) && !position--) return offer;
    return NULL;
}

static bool is_units_of(const char *name, const char *variable) {
    size_t length = strlen(variable);
    return !strncasecmp(name, variable, length) && !strcasecmp(name + length, ".units");
}

Status call_check_units(const Call *call, uint32_t column, const uint32_t *read, size_t count,
                        Error *err) {
    const Column *columns = call->collection->columns, *own = &columns[column];
    for (size_t i = 0; own->unit_count > 1 && i < count; i++)
        if (is_units_of(columns[read[i]].name, own->name)) return ST_OK;
    for (size_t a = 0; a < own->unit_count; a++) {
        for (size_t b = a + 1; b < own->unit_count; b++) {
            bool differs;
            TRY(units_need_conversion(own->units[a], own->units[b], &differs, err));
            if (differs)
                return error_set(err, ST_INVALID,
                                 "%s is in '%s' in some files and in '%s' in others: use "
                                 "convert_units(\"%s\", \"%s.units\", '%s'), or select or filter "
                                 "by \"%s.units\"",
                                 own->name, own->units[a], own->units[b], own->name, own->name,
                                 own->units[a], own->name);
        }
    }
    return ST_OK;
}

void session_set_unit(Session *session, const json_t *unit) {
    session->unit = unit;
}

ScanTotals session_totals(Session *session) {
    ScanTotals totals = {.bytes_read = session->access->bytes_read};
    uint64_t work = 0, done = 0;
    pthread_mutex_lock(&session->lock);
    for (const Call *call = session->calls; call; call = call->next) {
        const ScanCounters *counters = &call->counters;
        totals.rows += counters->rows;
        done += counters->work_done;
        work += counters->work;
        if (call->kind != CALL_FILES) continue;
        uint64_t read = counters->chunks_read, chunks = counters->chunks;
        totals.files += counters->files;
        totals.files_read += counters->files_read;
        totals.chunks_read += read;
        totals.chunks_skipped += chunks - MIN(read, chunks);
    }
    pthread_mutex_unlock(&session->lock);
    totals.fraction = work ? (double)done / (double)work : -1;
    return totals;
}

void session_files(Session *session, size_t limit, Buffer *out) {
    for (const Call *call = session->calls; call; call = call->next)
        for (size_t i = 0;
             call->collection && call->kind == CALL_FILES && i < call->collection->count && limit;
             i++, limit--)
            buffer_printf(out, "%s\n", call->collection->paths[i]);
    if (out->size) out->size = drop_url_queries((char *)buffer_text(out));
}

void session_skipped(Session *session, Buffer *out) {
    for (size_t i = 0; i < session->skipped_table_count; i++)
        buffer_printf(out, "%s\n", session->skipped_tables[i]);
    for (const Call *call = session->calls; call; call = call->next) {
        Collection *c = call->collection;
        if (!c) continue;
        pthread_mutex_lock(&c->skipped_lock);
        buffer_append(out, c->skipped.data, c->skipped.size);
        pthread_mutex_unlock(&c->skipped_lock);
    }
}
