#include "scan/work_units.h"

#include <sodium.h>

#include "scan/prune.h"

enum { MOST_MEMBERS = 1000, MOST_WITNESSES = 32, MOST_PIECES = 1 << 16 };
enum { DIGEST_BYTES = 16, DIGEST_ROOM = 2 * DIGEST_BYTES + 1 };

static void put_text(Buffer *out, const char *text) {
    buffer_append(out, text, strlen(text) + 1);
}

static void put_member(Buffer *out, const Collection *c, size_t member) {
    const Layout *layout = c->table.layouts[member];
    put_text(out, c->paths[member]);
    buffer_le(out, c->members[member].entry->size, 8);
    buffer_le(out, (uint64_t)c->members[member].entry->modified, 8);
    buffer_le(out, layout ? 1 + layout->grid.rank : 0, 1);
    for (size_t d = 0; layout && d < layout->grid.rank; d++)
        put_text(out, layout->schema->dimensions[layout->grid.dimensions[d]].name);
}

static Status digest(const Collection *c, const size_t *members, size_t count,
                     char out[DIGEST_ROOM], Error *err) {
    Buffer facts = {0};
    for (const Column *column = c->columns; column < c->columns + c->column_count; column++) {
        put_text(&facts, column->name);
        buffer_printf(&facts, "%d %d %d ", column->type, column->is_list, column->has_case_twin);
        for (size_t i = 0; i < column->unit_count; i++) put_text(&facts, column->units[i]);
    }
    for (size_t i = 0; i < count; i++) put_member(&facts, c, members[i]);
    uint8_t hash[DIGEST_BYTES];
    crypto_generichash(hash, sizeof hash, facts.data, facts.size, NULL, 0);
    sodium_bin2hex(out, DIGEST_ROOM, hash, sizeof hash);
    Status st = buffer_status(&facts, err);
    buffer_free(&facts);
    return st;
}

/* ---- Listing ---- */

typedef struct {
    const Collection *collection;
    size_t witnesses[MOST_WITNESSES], witness_count;
    size_t members[MOST_MEMBERS], count; /* of the unit that is being filled */
    uint64_t rows;
    json_t *units;
} Cutter;

static void choose_witnesses(Cutter *cutter) {
    const Collection *c = cutter->collection;
    const Layout *const *layouts = c->table.layouts;
    for (size_t i = 0; i < c->count && cutter->witness_count < MOST_WITNESSES; i++) {
        bool is_new = layouts[i];
        for (size_t k = 0; is_new && k < cutter->witness_count; k++)
            is_new = layouts[cutter->witnesses[k]] != layouts[i];
        if (is_new) cutter->witnesses[cutter->witness_count++] = i;
    }
}

/* The files of the witnesses and the members, in the collection's order. */
static json_t *list_files(const Cutter *cutter) {
    json_t *files = json_array();
    const Entry *last = NULL;
    for (size_t w = 0, m = 0; w < cutter->witness_count || m < cutter->count;) {
        bool is_witness = m == cutter->count ||
                          (w < cutter->witness_count && cutter->witnesses[w] < cutter->members[m]);
        size_t member = is_witness ? cutter->witnesses[w++] : cutter->members[m++];
        const Entry *entry = cutter->collection->members[member].entry;
        if (entry != last) json_array_append_new(files, json_string_nocheck(entry->path));
        last = entry;
    }
    return files;
}

static Status finish_unit(Cutter *cutter, uint64_t pieces, Error *err) {
    const Collection *c = cutter->collection;
    char hash[DIGEST_ROOM];
    if (!cutter->count) return ST_OK;
    TRY(digest(c, cutter->members, cutter->count, hash, err));
    json_t *members = json_array(), *files = list_files(cutter);
    for (size_t i = 0; i < cutter->count; i++)
        json_array_append_new(members, json_string_nocheck(c->paths[cutter->members[i]]));
    bool is_whole = json_array_size(members) == cutter->count;
    for (uint64_t piece = 0; is_whole && piece < pieces; piece++)
        is_whole = !json_array_append_new(cutter->units,
                                          json_pack("{sO sI sI sO ss}", "members", members, "piece",
                                                    (json_int_t)piece, "pieces", (json_int_t)pieces,
                                                    "files", files, "digest", hash));
    json_decref(members);
    json_decref(files);
    cutter->count = cutter->rows = 0;
    return is_whole ? ST_OK : error_nomem(err);
}

static Status add_member(Cutter *cutter, size_t member, uint64_t most, Error *err) {
    const Collection *c = cutter->collection;
    uint64_t rows = grid_cells(&c->table.layouts[member]->grid, c->summaries[member].lengths);
    if (cutter->count == MOST_MEMBERS || rows > most - cutter->rows)
        TRY(finish_unit(cutter, 1, err));
    cutter->members[cutter->count++] = member;
    cutter->rows += rows;
    return rows > most ? finish_unit(cutter, MIN((rows - 1) / most + 1, MOST_PIECES), err) : ST_OK;
}

Status work_units_list(const Collection *c, const Predicate *predicate, uint64_t rows, json_t *out,
                       Error *err) {
    Arena arena = {0};
    Cutter cutter = {.collection = c, .units = out};
    uint8_t *alive;
    Status st = prune_collection(c, predicate, &arena, &alive, err);
    choose_witnesses(&cutter);
    for (size_t i = 0; !st && i < c->count; i++)
        if (alive[i]) st = add_member(&cutter, i, rows, err);
    arena_free(&arena);
    return st ? st : finish_unit(&cutter, 1, err);
}

/* ---- Opening ---- */

typedef struct {
    json_t *members, *files;
    json_int_t piece, pieces;
    const char *digest;
} Unit;

static bool is_text_list(const json_t *list, size_t most) {
    size_t count = json_array_size(list);
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(list, i))) return false;
    return count && count <= most;
}

static Status parse_unit(const json_t *json, Unit *out, Error *err) {
    bool is_valid = !json_unpack((json_t *)json, "{so sI sI so ss}", "members", &out->members,
                                 "piece", &out->piece, "pieces", &out->pieces, "files", &out->files,
                                 "digest", &out->digest) &&
                    is_text_list(out->members, MOST_MEMBERS) &&
                    is_text_list(out->files, MOST_MEMBERS + MOST_WITNESSES) && out->piece >= 0 &&
                    out->piece < out->pieces && out->pieces <= MOST_PIECES;
    return is_valid ? ST_OK : error_set(err, ST_INVALID, "the work unit is damaged");
}

static Status take_share(Collection *c, const Unit *unit, Error *err) {
    size_t members[MOST_MEMBERS], count = 0, wanted = json_array_size(unit->members);
    uint8_t *chosen = ARENA_NEW(&c->arena, uint8_t, c->count);
    if (!chosen) return error_nomem(err);
    for (size_t i = 0; i < c->count && count < wanted; i++)
        if ((chosen[i] =
                 !strcmp(c->paths[i], json_string_value(json_array_get(unit->members, count)))))
            members[count++] = i;
    char hash[DIGEST_ROOM];
    TRY(digest(c, members, count, hash, err));
    if (strcmp(hash, unit->digest) != 0)
        return error_set(err, ST_INVALID,
                         "%s or another file of its source has changed since the work units were "
                         "listed",
                         json_string_value(json_array_get(unit->members, 0)));
    c->share = (Share){chosen, (uint64_t)unit->piece, (uint64_t)unit->pieces};
    return ST_OK;
}

static Status open_share(const CollectionOptions *options, const Unit *unit, Collection **out,
                         Error *err) {
    TRY(collection_open(options, out, err));
    Status st = take_share(*out, unit, err);
    if (st) collection_close(*out);
    return st;
}

Status work_unit_open(const CollectionOptions *options, const json_t *json, Arena *arena,
                      Collection **out, Error *err) {
    Unit unit;
    TRY(parse_unit(json, &unit, err));
    CollectionOptions few = *options;
    few.listing = NULL;
    few.pattern_count = json_array_size(unit.files);
    const char **files = ARENA_NEW(arena, const char *, few.pattern_count);
    if (!(few.patterns = files)) return error_nomem(err);
    for (size_t i = 0; i < few.pattern_count; i++)
        files[i] = json_string_value(json_array_get(unit.files, i));
    return open_share(&few, &unit, out, err) ? open_share(options, &unit, out, err) : ST_OK;
}
