/* schema.c: from encoded bytes to a schema, once for each distinct one. */
#include <stdlib.h>

#include "array/shapes.h"
#include "base/cursor.h"

struct SchemaSet {
    pthread_mutex_t lock;
    Map schemas; /* by their encoded bytes */
    Arena arena;
};

typedef struct {
    uint8_t flags;
    bool is_used;
    uint32_t twin; /* stands for its next use in one variable; 0 until there is one */
} DimensionNotes;

typedef struct {
    Cursor c;
    Arena *arena; /* the schema's */
    SchemaShapes *shapes;
    SchemaDimension *dimensions;
    DimensionNotes *notes;
    size_t dimension_count, stored_dimension_count;
    uint32_t *list_of; /* for each variable */
    size_t variable_count;
    Field *fields;
    size_t field_count;
    Map lists, dimension_names;
    Arena scratch;
} Decoder;

SchemaSet *schema_set_create(void) {
    SchemaSet *set = calloc(1, sizeof *set);
    if (set) pthread_mutex_init(&set->lock, NULL);
    return set;
}

void schema_set_destroy(SchemaSet *set) {
    if (!set) return;
    pthread_mutex_destroy(&set->lock);
    map_free(&set->schemas);
    arena_free(&set->arena);
    free(set);
}

static Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "damaged schema");
}

/* Fails the cursor unless the number is below `limit`. */
static uint32_t take_below(Cursor *c, size_t width, size_t limit) {
    uint64_t value = cursor_le(c, width);
    c->failed |= value >= limit;
    return c->failed ? 0 : (uint32_t)value;
}

/* Each item takes at least a byte, which bounds what a count can make us allocate. */
static uint32_t take_count(Cursor *c) {
    return take_below(c, 4, c->left);
}

static Status add_dimension(Decoder *d, SchemaDimension dimension, uint8_t flags, Error *err) {
    size_t count = d->dimension_count++;
    d->dimensions = arena_grow(d->arena, d->dimensions, count, sizeof *d->dimensions);
    d->notes = arena_grow(&d->scratch, d->notes, count, sizeof *d->notes);
    if (!d->dimensions || !d->notes || !dimension.name) return error_nomem(err);
    d->dimensions[count] = dimension;
    d->notes[count].flags = flags;
    MapSlot *slot = map_put(&d->dimension_names, NULL, dimension.name, strlen(dimension.name));
    if (slot) slot->value = d;
    return slot ? ST_OK : error_nomem(err);
}

static Status take_groups_and_dimensions(Decoder *d, Error *err) {
    SchemaShapes *shapes = d->shapes;
    shapes->group_count = take_count(&d->c);
    shapes->groups = ARENA_NEW(d->arena, const char *, shapes->group_count);
    if (!shapes->groups) return error_nomem(err);
    for (size_t g = 0; g < shapes->group_count; g++) shapes->groups[g] = cursor_string(&d->c);
    d->stored_dimension_count = take_count(&d->c);
    for (uint32_t i = 0; i < d->stored_dimension_count; i++) {
        const char *name = cursor_string(&d->c);
        uint8_t flags = (uint8_t)cursor_le(&d->c, 1);
        if (d->c.failed) return damaged(err);
        SchemaDimension dimension = {name, i, flags & DIMENSION_HAS_COORDINATE};
        TRY(add_dimension(d, dimension, flags, err));
    }
    return ST_OK;
}

/* Moves on to the dimension that stands for one more use of this one: n, n_2, n_3. */
static Status take_twin(Decoder *d, uint32_t *dimension, Error *err) {
    if (!d->notes[*dimension].twin) {
        uint32_t origin = d->dimensions[*dimension].origin;
        const char *name = d->dimensions[origin].name;
        for (int use = 2; name && map_get(&d->dimension_names, name, strlen(name)); use++)
            name = arena_printf(d->arena, "%s_%d", d->dimensions[origin].name, use);
        d->notes[*dimension].twin = (uint32_t)d->dimension_count;
        TRY(add_dimension(d, (SchemaDimension){name, origin, false}, 0, err));
    }
    *dimension = d->notes[*dimension].twin;
    return ST_OK;
}

/* `key` is a group, then `rank` dimensions. */
static Status find_list(Decoder *d, const uint32_t *key, size_t rank, uint32_t *out, Error *err) {
    SchemaShapes *shapes = d->shapes;
    MapSlot *slot = map_put(&d->lists, d->arena, key, (1 + rank) * sizeof *key);
    if (!slot) return error_nomem(err);
    if (!slot->value) {
        slot->value = out;
        *out = (uint32_t)shapes->list_count++;
        shapes->lists = arena_grow(d->arena, shapes->lists, *out, sizeof *shapes->lists);
        if (!shapes->lists) return error_nomem(err);
        shapes->lists[*out] = (DimensionList){
            .rank = rank, .dimensions = (const uint32_t *)slot->key + 1, .group = key[0]};
    }
    *out = *(uint32_t *)slot->value;
    return ST_OK;
}

static Status take_variable(Decoder *d, uint32_t *list, Error *err) {
    Role role = take_below(&d->c, 1, ROLE_AUXILIARY + 1);
    size_t rank = take_below(&d->c, 1, MAX_RANK + 1);
    uint32_t key[1 + MAX_RANK] = {take_below(&d->c, 4, MAX(d->shapes->group_count, 1))};
    for (size_t i = 1; i <= rank; i++) {
        key[i] = take_below(&d->c, 4, d->stored_dimension_count);
        if (d->c.failed) return damaged(err);
        for (size_t earlier = 1; earlier < i; earlier++)
            if (key[earlier] == key[i]) TRY(take_twin(d, &key[i], err));
        d->notes[key[i]].is_used = true;
    }
    TRY(find_list(d, key, rank, list, err));
    d->shapes->lists[*list].numeric_count += role == ROLE_NUMERIC;
    d->shapes->lists[*list].text_count += role == ROLE_TEXT;
    return ST_OK;
}

static Status take_variables_and_links(Decoder *d, Error *err) {
    SchemaShapes *shapes = d->shapes;
    d->variable_count = take_count(&d->c);
    if (!(d->list_of = ARENA_NEW(&d->scratch, uint32_t, d->variable_count)))
        return error_nomem(err);
    for (size_t v = 0; v < d->variable_count; v++) TRY(take_variable(d, &d->list_of[v], err));
    shapes->link_count = take_count(&d->c);
    if (!(shapes->links = ARENA_NEW(d->arena, Link, shapes->link_count))) return error_nomem(err);
    for (Link *link = shapes->links; link < shapes->links + shapes->link_count; link++) {
        link->is_indexed = cursor_le(&d->c, 1);
        link->variable = take_below(&d->c, 4, d->variable_count);
        link->parent = take_below(&d->c, 4, d->stored_dimension_count);
        link->child = take_below(&d->c, 4, d->stored_dimension_count);
        d->c.failed |= link->parent == link->child;
    }
    return ST_OK;
}

static Status add_field(Decoder *d, Field field, Error *err) {
    d->fields = arena_grow(&d->scratch, d->fields, d->field_count, sizeof field);
    if (!d->fields) return error_nomem(err);
    d->fields[d->field_count++] = field;
    return ST_OK;
}

static const char *take_optional(Cursor *c) {
    const char *text = cursor_string(c);
    return text && *text ? text : NULL;
}

static Status take_field(Decoder *d, Error *err) {
    Cursor *c = &d->c;
    Field field = {.kind = take_below(c, 1, FIELD_UPPER + 1)};
    field.type = take_below(c, 1, TYPE_CHAR);
    uint64_t flags = cursor_le(c, 1);
    field.is_list = flags & FIELD_IS_LIST;
    field.is_owned_by_group = flags & FIELD_IN_GROUP;
    size_t owners = field.is_owned_by_group ? d->shapes->group_count : d->variable_count;
    field.owner = take_below(c, 4, owners);
    field.bounded = take_below(c, 4, owners);
    field.name = cursor_string(c);
    field.units = take_optional(c);
    field.unsupported = take_optional(c);
    if (c->failed || field.kind == FIELD_INDEX || (flags && field.kind != FIELD_ATTRIBUTE))
        return damaged(err);
    field.group = field.owner;
    if (field.is_owned_by_group) return add_field(d, field, err);

    const DimensionList *list = &d->shapes->lists[d->list_of[field.owner]];
    bool is_side = field.kind >= FIELD_LOWER;
    if (is_side && !list->rank) return damaged(err);
    field.group = list->group;
    field.dimensions = list->dimensions;
    field.rank = field.kind == FIELD_ATTRIBUTE ? 0 : list->rank - is_side;
    return add_field(d, field, err);
}

static Status add_indexes(Decoder *d, Error *err) {
    uint32_t *positions = ARENA_NEW(d->arena, uint32_t, d->dimension_count);
    if (!positions) return error_nomem(err);
    for (uint32_t i = 0; i < d->dimension_count; i++) {
        positions[i] = i;
        Field index = {.name = d->dimensions[i].name,
                       .kind = FIELD_INDEX,
                       .type = TYPE_I64,
                       .rank = 1,
                       .dimensions = &positions[i]};
        if (d->notes[i].is_used && !d->notes[i].flags) TRY(add_field(d, index, err));
    }
    return ST_OK;
}

/* Of two fields with one name, the first keeps it. */
static int compare_fields(const void *left, const void *right) {
    static const int precedence[] = {[FIELD_VARIABLE] = 0,
                                     [FIELD_LOWER] = 1,
                                     [FIELD_UPPER] = 1,
                                     [FIELD_ATTRIBUTE] = 2,
                                     [FIELD_INDEX] = 3};
    const Field *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    if (!order) order = precedence[a->kind] - precedence[b->kind];
    return order ? order : (a->owner > b->owner) - (a->owner < b->owner);
}

static Status settle_names(Decoder *d, Error *err) {
    if (!d->field_count) return ST_OK;
    Field *fields = d->fields;
    qsort(fields, d->field_count, sizeof *fields, compare_fields);
    bool has_renamed = false;
    for (size_t i = d->field_count - 1; i; i--) {
        if (fields[i].kind != FIELD_INDEX || strcmp(fields[i].name, fields[i - 1].name) != 0)
            continue;
        fields[i].name = arena_printf(d->arena, "%s" INDEX_SUFFIX, fields[i].name);
        if (!fields[i].name) return error_nomem(err);
        has_renamed = true;
    }
    if (has_renamed) qsort(fields, d->field_count, sizeof *fields, compare_fields);
    size_t kept = 1;
    for (size_t i = 1; i < d->field_count; i++)
        if (strcmp(fields[i].name, fields[kept - 1].name) != 0) fields[kept++] = fields[i];
    d->field_count = kept;
    return ST_OK;
}

static Status decode(Decoder *d, Bytes encoded, Schema **out, Error *err) {
    encoded.data = arena_copy(d->arena, encoded.data, encoded.size);
    Schema *schema = ARENA_NEW(d->arena, Schema, 1);
    d->shapes = ARENA_NEW(d->arena, SchemaShapes, 1);
    if (!encoded.data || !schema || !d->shapes) return error_nomem(err);
    d->c = cursor_over(encoded.data, encoded.size);
    if (cursor_le(&d->c, 4) != SCHEMA_VERSION)
        return error_set(err, ST_UNSUPPORTED, "schema of another version");
    d->shapes->keeps_order = cursor_le(&d->c, 1);
    TRY(take_groups_and_dimensions(d, err));
    TRY(take_variables_and_links(d, err));
    size_t shapes_size = encoded.size - d->c.left;
    while (d->c.left && !d->c.failed) TRY(take_field(d, err));
    if (d->c.failed) return damaged(err);
    TRY(add_indexes(d, err));
    TRY(settle_names(d, err));
    *schema = (Schema){.encoded = encoded,
                       .shapes_size = shapes_size,
                       .dimensions = d->dimensions,
                       .dimension_count = d->dimension_count,
                       .fields = arena_copy(d->arena, d->fields, d->field_count * sizeof(Field)),
                       .field_count = d->field_count,
                       .shapes = d->shapes};
    *out = schema;
    return schema->fields ? ST_OK : error_nomem(err);
}

static Status add_schema(SchemaSet *set, Bytes encoded, const Schema **out, Error *err) {
    Decoder d = {.arena = &set->arena};
    Schema *schema = NULL;
    Status st = decode(&d, encoded, &schema, err);
    map_free(&d.lists);
    map_free(&d.dimension_names);
    arena_free(&d.scratch);
    if (st) return st;
    MapSlot *slot = map_put(&set->schemas, NULL, schema->encoded.data, encoded.size);
    if (!slot) return error_nomem(err);
    *out = slot->value = schema;
    return ST_OK;
}

Status schema_decode(SchemaSet *set, Bytes encoded, const Schema **out, Error *err) {
    pthread_mutex_lock(&set->lock);
    *out = map_get(&set->schemas, encoded.data, encoded.size);
    Status st = *out ? ST_OK : add_schema(set, encoded, out, err);
    pthread_mutex_unlock(&set->lock);
    return st;
}

static int compare_with_name(const void *name, const void *field) {
    return strcmp(name, ((const Field *)field)->name);
}

const Field *schema_field(const Schema *schema, const char *name) {
    return bsearch(name, schema->fields, schema->field_count, sizeof(Field), compare_with_name);
}
