#include <stdlib.h>

#include "array/grid.h"

/* A column, unless it comes to be withheld. */
typedef struct {
    Column column;
    const char **units;
    const char *reason;
    bool is_unreadable;
    size_t position;
} Merged;

/* What the spellings of one name have in common. */
typedef struct {
    const Cohort *seen_in; /* last */
    bool has_twins;        /* some file spells it in two ways */
    bool is_taken;         /* by something other than an index */
    Merged *merged;        /* unless it has twins */
} Name;

/* A field that a cohort brings to the table. */
typedef struct {
    Cohort *cohort;
    const Field *field;
    const char *spelling;
    Name *name;
    Merged *merged;
} Offer;

typedef struct {
    const TableOptions *options;
    Cohort **cohorts;
    Offer *offers; /* cohort by cohort */
    Merged *merged;
    size_t cohort_count, offer_count, merged_count;
    Map by_schema, names, by_spelling;
    Buffer text;
    Arena *arena;
    Arena scratch;
} Merger;

/* ---- Cohorts ---- */

static Status enter_group(Cohort *cohort, const char *path, Arena *arena, Error *err) {
    const SchemaShapes *shapes = cohort->layout.schema->shapes;
    path += strspn(path, "/");
    size_t length = strlen(path);
    while (length && path[length - 1] == '/') length--;
    cohort->group = 0;
    cohort->has_rows = !length;
    for (uint32_t g = 0; g < shapes->group_count; g++) {
        if (strncmp(shapes->groups[g], path, length) != 0 || shapes->groups[g][length]) continue;
        cohort->group = g;
        cohort->has_rows = true;
        if (length) cohort->prefix = arena_printf(arena, "%s/", shapes->groups[g]);
    }
    return cohort->prefix ? ST_OK : error_nomem(err);
}

static Status start_cohort(Merger *m, Cohort *cohort, const Schema *schema, const char *path,
                           Error *err) {
    const SchemaShapes *shapes = schema->shapes;
    *cohort = (Cohort){.layout.schema = schema,
                       .path = path,
                       .cells = ARENA_NEW(&m->scratch, CellCount, shapes->list_count),
                       .longest = ARENA_NEW(&m->scratch, uint64_t, schema->dimension_count),
                       .used = ARENA_NEW(&m->scratch, bool, schema->dimension_count),
                       .group = EVERY_GROUP,
                       .prefix = "",
                       .has_rows = true};
    if (!cohort->cells || !cohort->longest || !cohort->used) return error_nomem(err);
    if (m->options->group) TRY(enter_group(cohort, m->options->group, &m->scratch, err));
    for (size_t i = 0; i < shapes->list_count; i++) {
        const DimensionList *list = &shapes->lists[i];
        if (!cohort_reads(cohort, list->group)) continue;
        for (size_t d = 0; d < list->rank; d++) cohort->used[list->dimensions[d]] = true;
    }
    return ST_OK;
}

static Status find_cohort(Merger *m, const Summary *file, const char *path, Cohort **out,
                          Error *err) {
    MapSlot *slot = map_put(&m->by_schema, NULL, (const void *)&file->schema, sizeof(Schema *));
    if (!slot) return error_nomem(err);
    if ((*out = slot->value)) return ST_OK;
    if (!(*out = slot->value = ARENA_NEW(m->arena, Cohort, 1))) return error_nomem(err);
    m->cohorts[m->cohort_count++] = *out;
    return start_cohort(m, *out, file->schema, path, err);
}

static void add_file(Cohort *cohort, const uint64_t *lengths) {
    const Schema *schema = cohort->layout.schema;
    for (size_t d = 0; d < schema->dimension_count; d++)
        cohort->longest[d] = MAX(cohort->longest[d], lengths[d]);
    for (size_t i = 0; i < schema->shapes->list_count; i++) {
        const DimensionList *list = &schema->shapes->lists[i];
        uint64_t cells = 1;
        for (size_t d = 0; d < list->rank; d++)
            if (__builtin_mul_overflow(cells, lengths[list->dimensions[d]], &cells))
                cells = UINT64_MAX;
        cohort->cells[i] += cells;
    }
}

static Status check_group(Merger *m, Error *err) {
    enum { MOST_SHOWN = 40 };
    for (size_t i = 0; i < m->cohort_count; i++)
        if (m->cohorts[i]->has_rows) return ST_OK;
    if (!m->cohort_count) return ST_OK;
    const SchemaShapes *shapes = m->cohorts[0]->layout.schema->shapes;
    for (size_t g = 0; g < MIN(shapes->group_count, (size_t)MOST_SHOWN); g++)
        if (*shapes->groups[g])
            buffer_printf(&m->text, "%s'%s'", m->text.size ? ", " : "", shapes->groups[g]);
    return error_set(err, ST_INVALID, "no file has the group '%s': %s has %s", m->options->group,
                     m->cohorts[0]->path, m->text.size ? buffer_text(&m->text) : "no groups");
}

/* ---- Names ---- */

/* A group also shows the coordinates that it inherits, unless it has its own by that name. */
static bool is_visible(Merger *m, const Cohort *cohort, const Field *field) {
    if (field->kind == FIELD_INDEX) return cohort->used[field->dimensions[0]];
    if (cohort_reads(cohort, field->group)) return true;
    const Schema *schema = cohort->layout.schema;
    if (field->kind != FIELD_VARIABLE || field->rank != 1 || !cohort->used[field->dimensions[0]] ||
        strcmp(field->name, schema->dimensions[field->dimensions[0]].name) != 0)
        return false;
    m->text.size = 0;
    buffer_printf(&m->text, "%s%s", cohort->prefix, field->name);
    return !schema_field(schema, buffer_text(&m->text));
}

static Status find_name(Merger *m, Offer *offer, Error *err) {
    size_t length = strlen(offer->spelling);
    m->text.size = 0;
    char *folded = buffer_extend(&m->text, length);
    if (!folded) return error_nomem(err);
    name_fold(offer->spelling, length, folded);
    MapSlot *slot = map_put(&m->names, &m->scratch, folded, length);
    if (slot && !slot->value) slot->value = ARENA_NEW(&m->scratch, Name, 1);
    if (!slot || !slot->value) return error_nomem(err);
    offer->name = slot->value;
    offer->name->is_taken |= offer->field->kind != FIELD_INDEX;
    return ST_OK;
}

/* Variables as they are stored, then the rest in the same order. */
static int compare_stored_order(const void *left, const void *right) {
    const Field *a = ((const Offer *)left)->field, *b = ((const Offer *)right)->field;
    int order = (a->kind != FIELD_VARIABLE) - (b->kind != FIELD_VARIABLE);
    if (!order) order = a->is_owned_by_group - b->is_owned_by_group;
    if (!order) order = (a->owner > b->owner) - (a->owner < b->owner);
    return order ? order : strcmp(a->name, b->name);
}

static Status collect_offers(Merger *m, Cohort *cohort, Error *err) {
    size_t first = m->offer_count;
    const Schema *schema = cohort->layout.schema;
    for (const Field *field = schema->fields; field < schema->fields + schema->field_count;
         field++) {
        Offer offer = {
            .cohort = cohort, .field = field, .spelling = cohort_name(cohort, field->name)};
        if (!wanted_has(m->options->wanted, offer.spelling) || !is_visible(m, cohort, field))
            continue;
        TRY(find_name(m, &offer, err));
        m->offers[m->offer_count++] = offer;
    }
    if (schema->shapes->keeps_order)
        qsort(m->offers + first, m->offer_count - first, sizeof(Offer), compare_stored_order);
    return ST_OK;
}

/* An index gives way to a variable of any file, or positions would pass for its values. */
static Status settle_name(Merger *m, Offer *offer, Error *err) {
    if (offer->field->kind == FIELD_INDEX && offer->name->is_taken) {
        offer->spelling = arena_printf(m->arena, "%s" INDEX_SUFFIX, offer->spelling);
        if (!offer->spelling) return error_nomem(err);
        TRY(find_name(m, offer, err));
    }
    offer->name->has_twins |= offer->name->seen_in == offer->cohort;
    offer->name->seen_in = offer->cohort;
    return ST_OK;
}

/* ---- Columns ---- */

/* Writes into m->text why the field cannot be a column, if it cannot. */
static void find_objection(Merger *m, const Offer *offer) {
    const Cohort *cohort = offer->cohort;
    const Field *field = offer->field;
    const Column *column = &offer->merged->column;
    Buffer *text = &m->text;
    if (field->unsupported) {
        buffer_printf(text, "%s: variable %s cannot be read: %s", cohort->path, field->name,
                      field->unsupported);
    } else if (!grid_holds(&cohort->layout.grid, field->dimensions, field->rank)) {
        buffer_printf(text, "%s: \"%s\" is off the grid ", cohort->path, offer->spelling);
        write_all_dimensions(text, cohort, true);
        buffer_puts(text, ". To read it, give the dimensions ");
        write_dimensions(text, cohort, field->dimensions, field->rank);
        buffer_puts(text, " after the path");
    } else if (column->is_list && !column->is_attribute) {
        buffer_printf(text, "%s: \"%s\" is a variable in one file and a list in another",
                      cohort->path, offer->spelling);
    }
}

static Status add_units(Merger *m, Merged *merged, const char *units, Error *err) {
    size_t count = merged->column.unit_count;
    for (size_t i = 0; i < count; i++)
        if (!strcmp(merged->units[i], units)) return ST_OK;
    merged->units = (const char **)arena_grow(m->arena, (void *)merged->units, count, sizeof units);
    if (!merged->units) return error_nomem(err);
    merged->units[merged->column.unit_count++] = units;
    merged->column.units = merged->units;
    return ST_OK;
}

static Status merge_offer(Merger *m, Offer *offer, Error *err) {
    const Field *field = offer->field;
    Name *name = offer->name;
    Merged **link = &name->merged;
    if (name->has_twins) {
        MapSlot *slot = map_put(&m->by_spelling, NULL, offer->spelling, strlen(offer->spelling));
        if (!slot) return error_nomem(err);
        link = (Merged **)&slot->value;
    }
    if (!*link) {
        *link = &m->merged[m->merged_count++];
        **link = (Merged){.column = {.name = offer->spelling,
                                     .type = field->type,
                                     .is_attribute = true,
                                     .has_case_twin = name->has_twins}};
    }
    Merged *merged = offer->merged = *link;
    if (merged->reason) return ST_OK;
    merged->column.type = type_merge(merged->column.type, field->type);
    merged->column.is_list |= field->is_list;
    merged->column.is_attribute &= field->kind == FIELD_ATTRIBUTE;
    m->text.size = 0;
    find_objection(m, offer);
    merged->is_unreadable = field->unsupported;
    if (m->text.size && !(merged->reason = arena_strdup(m->arena, buffer_text(&m->text))))
        return error_nomem(err);
    return field->units ? add_units(m, merged, field->units, err) : ST_OK;
}

static Status list_columns(Merger *m, Table *out, Error *err) {
    Column *columns = ARENA_NEW(m->arena, Column, m->merged_count);
    Withheld *withheld = ARENA_NEW(m->arena, Withheld, m->merged_count);
    if (!columns || !withheld) return error_nomem(err);
    for (Merged *merged = m->merged; merged < m->merged + m->merged_count; merged++) {
        const Column *column = &merged->column;
        merged->position = out->column_count;
        if (merged->reason)
            withheld[out->withheld_count++] = (Withheld){
                column->name, merged->reason, column->has_case_twin, merged->is_unreadable};
        else
            columns[out->column_count++] = *column;
    }
    out->columns = columns;
    out->withheld = withheld;
    return ST_OK;
}

static Status place_fields(Merger *m, size_t column_count, Error *err) {
    const Offer *offer = m->offers, *end = offer + m->offer_count;
    for (size_t i = 0; i < m->cohort_count; i++) {
        Layout *layout = &m->cohorts[i]->layout;
        int32_t *fields = arena_alloc(m->arena, column_count, sizeof *fields);
        if (!(layout->fields = fields)) return error_nomem(err);
        for (size_t c = 0; c < column_count; c++) fields[c] = NO_FIELD;
        for (; offer < end && offer->cohort == m->cohorts[i]; offer++) {
            const Field *field = offer->field;
            if (offer->merged->reason) continue;
            fields[offer->merged->position] = (int32_t)(field - layout->schema->fields);
            for (size_t d = 0; layout->grid.ragged && d < field->rank; d++)
                ragged_use(layout->grid.ragged, field->dimensions[d]);
        }
    }
    return ST_OK;
}

static Status merge_columns(Merger *m, Table *out, Error *err) {
    size_t most = 0;
    for (size_t i = 0; i < m->cohort_count; i++) most += m->cohorts[i]->layout.schema->field_count;
    /* Of these, only the pages that get used cost anything. */
    m->offers = arena_alloc(&m->scratch, most, sizeof *m->offers);
    m->merged = arena_alloc(&m->scratch, most, sizeof *m->merged);
    if (!m->offers || !m->merged) return error_nomem(err);
    for (size_t i = 0; i < m->cohort_count; i++)
        if (m->cohorts[i]->has_rows) TRY(collect_offers(m, m->cohorts[i], err));
    for (size_t i = 0; i < m->offer_count; i++) TRY(settle_name(m, &m->offers[i], err));
    for (size_t i = 0; i < m->offer_count; i++) TRY(merge_offer(m, &m->offers[i], err));
    TRY(buffer_status(&m->text, err));
    TRY(list_columns(m, out, err));
    return place_fields(m, out->column_count, err);
}

static Status merge(Merger *m, const Summary *files, const char *const *paths, size_t count,
                    Table *out, Error *err) {
    const Layout **layouts = ARENA_NEW(m->arena, const Layout *, count);
    Cohort **cohort_of = ARENA_NEW(&m->scratch, Cohort *, count);
    m->cohorts = (Cohort **)arena_alloc(&m->scratch, count, sizeof(Cohort *));
    if (!layouts || !cohort_of || !m->cohorts) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        if (!files[i].schema) continue;
        if (i && files[i].schema == files[i - 1].schema)
            cohort_of[i] = cohort_of[i - 1];
        else
            TRY(find_cohort(m, &files[i], paths[i], &cohort_of[i], err));
        add_file(cohort_of[i], files[i].lengths);
    }
    TRY(check_group(m, err));
    TRY(m->options->dimensions
            ? grids_impose(m->cohorts, m->cohort_count, m->options, m->arena, err)
            : grids_choose(m->cohorts, m->cohort_count, m->arena, err));
    for (size_t i = 0; i < count; i++)
        if (cohort_of[i] && cohort_of[i]->has_rows) layouts[i] = &cohort_of[i]->layout;
    *out = (Table){.layouts = layouts};
    return merge_columns(m, out, err);
}

Status table_merge(const Summary *files, const char *const *paths, size_t count,
                   const TableOptions *options, Arena *arena, Table *out, Error *err) {
    Merger m = {.options = options, .arena = arena};
    Status st = merge(&m, files, paths, count, out, err);
    map_free(&m.by_schema);
    map_free(&m.names);
    map_free(&m.by_spelling);
    buffer_free(&m.text);
    arena_free(&m.scratch);
    return st;
}
