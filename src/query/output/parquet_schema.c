/* Arrow's types as Parquet's. Those that it lacks (intervals, unions) are written as text. */
#include "format/parquet/thrift_writer.h"
#include "query/output/parquet.h"

typedef enum { REQUIRED, OPTIONAL, REPEATED } Repetition;

enum { NO_MEANING = -1, MEANS_TEXT, MEANS_MAP, MEANS_LIST = 3, MEANS_DECIMAL = 5, MEANS_DATE };
enum { MEANS_UINT_8 = 11, MEANS_INT_8 = 15 };
enum { LOGICAL_TIME = 7, LOGICAL_TIMESTAMP, LOGICAL_UNKNOWN = 11 };

typedef struct {
    Arena *arena;
    ParquetSchema *schema;
    const char *names[2 * MOST_NESTING + 1];
} Builder;

/* A place in the schema, passed down by value. */
typedef struct {
    LeafPath path;
    size_t name_count;
} Place;

static Physical physical_of(const Column *column) {
    switch (column->kind) {
    case COLUMN_BOOL: return PHYSICAL_BOOLEAN;
    case COLUMN_FLOAT: return column->width == 4 ? PHYSICAL_FLOAT : PHYSICAL_DOUBLE;
    case COLUMN_DECIMAL: return PHYSICAL_FIXED_BYTES;
    default:
        if (column->kind >= COLUMN_INTERVAL) return PHYSICAL_BYTES;
        return column->width == 8 ? PHYSICAL_INT64 : PHYSICAL_INT32;
    }
}

/* Its ConvertedType. */
static int meaning_of(const Column *column) {
    switch (column->kind) {
    case COLUMN_INT: return MEANS_INT_8 + __builtin_ctz((unsigned)column->width);
    case COLUMN_UINT: return MEANS_UINT_8 + __builtin_ctz((unsigned)column->width);
    case COLUMN_DECIMAL: return MEANS_DECIMAL;
    case COLUMN_DATE: return MEANS_DATE;
    case COLUMN_BLOB: return NO_MEANING;
    default: return column->kind >= COLUMN_INTERVAL ? MEANS_TEXT : NO_MEANING;
    }
}

/* For what no ConvertedType can say. */
static void add_logical_type(Thrift *element, const Column *column) {
    bool is_time = column->kind == COLUMN_TIME || column->kind == COLUMN_TIMESTAMP;
    if (!is_time && column->kind != COLUMN_NULL) return;
    Thrift logical = thrift_struct(element, 10);
    if (!is_time) {
        thrift_choice(&logical, LOGICAL_UNKNOWN);
        return;
    }
    Thrift time =
        thrift_struct(&logical, column->kind == COLUMN_TIME ? LOGICAL_TIME : LOGICAL_TIMESTAMP);
    thrift_bool(&time, 1, column->zone != NULL);
    Thrift unit = thrift_struct(&time, 2);
    thrift_choice(&unit, MAX(column->scale / 3, 1)); /* seconds become milliseconds */
    thrift_end(&time);
    thrift_end(&logical);
}

static void enter(Builder *builder, Thrift *element, const char *name, Repetition repetition,
                  Place *place) {
    thrift_i32(element, 3, repetition);
    thrift_text(element, 4, name);
    builder->schema->element_count++;
    builder->names[place->name_count++] = name;
    place->path.definition += repetition != REQUIRED;
    place->path.repetition += repetition == REPEATED;
}

static void add_group(Builder *builder, const char *name, Repetition repetition, size_t children,
                      int meaning, Place *place) {
    Thrift element = {&builder->schema->elements, 0};
    enter(builder, &element, name, repetition, place);
    thrift_i32(&element, 5, children);
    if (meaning != NO_MEANING) thrift_i32(&element, 6, (uint64_t)meaning);
    thrift_end(&element);
}

static Status keep_leaf(Builder *builder, const Column *column, const Place *place, Error *err) {
    ParquetSchema *schema = builder->schema;
    Buffer names = {0};
    for (size_t i = 0; i < place->name_count; i++)
        thrift_bytes_item(&names, builder->names[i], strlen(builder->names[i]));
    Bytes kept = {names.failed ? NULL : arena_copy(builder->arena, names.data, names.size),
                  names.size};
    buffer_free(&names);
    schema->leaves = arena_grow(builder->arena, schema->leaves, schema->leaf_count, sizeof(Leaf));
    if (!kept.data || !schema->leaves) return error_nomem(err);
    schema->leaves[schema->leaf_count++] = (Leaf){column, physical_of(column), place->path,
                                                  .names = kept, .name_count = place->name_count};
    return ST_OK;
}

static Status add_leaf(Builder *builder, const Column *column, const char *name,
                       Repetition repetition, Place place, Error *err) {
    Thrift element = {&builder->schema->elements, 0};
    thrift_i32(&element, 1, physical_of(column));
    if (column->kind == COLUMN_DECIMAL) thrift_i32(&element, 2, (uint64_t)column->width);
    enter(builder, &element, name, repetition, &place);
    if (meaning_of(column) != NO_MEANING) thrift_i32(&element, 6, (uint64_t)meaning_of(column));
    if (column->kind == COLUMN_DECIMAL) {
        thrift_i32(&element, 7, (uint64_t)column->scale);
        thrift_i32(&element, 8, (uint64_t)column->precision);
    }
    add_logical_type(&element, column);
    thrift_end(&element);
    return keep_leaf(builder, column, &place, err);
}

static Status add_column(Builder *builder, const Column *column, const char *name,
                         Repetition repetition, Place place, Error *err) {
    if (column->kind < COLUMN_LIST || column->kind == COLUMN_UNION)
        return add_leaf(builder, column, name, repetition, place, err);
    if (place.path.depth + 2 > MOST_NESTING)
        return error_set(err, ST_LIMIT, "it is nested more than %d deep", MOST_NESTING - 1);
    bool is_map = column->kind == COLUMN_MAP, is_struct = column->kind == COLUMN_STRUCT;
    int meaning = is_struct ? NO_MEANING : is_map ? MEANS_MAP : MEANS_LIST;
    add_group(builder, name, repetition, column->child_count, meaning, &place);
    if (is_map) { /* Arrow's struct of key and value is Parquet's repeated group */
        column = column->children;
        place.path.steps[++place.path.depth] = 0;
    }
    if (!is_struct)
        add_group(builder, is_map ? "key_value" : "list", REPEATED, column->child_count, NO_MEANING,
                  &place);
    place.path.depth++;
    for (size_t i = 0; i < column->child_count; i++) {
        const Column *child = &column->children[i];
        place.path.steps[place.path.depth] = i;
        TRY(add_column(builder, child, is_map || is_struct ? child->name : "element",
                       is_map && i == 0 ? REQUIRED : OPTIONAL, place, err));
    }
    return ST_OK;
}

static Status add_point(Builder *builder, const size_t *point, Error *err) {
    static const Column coordinate = {.kind = COLUMN_FLOAT, .width = sizeof(double)};
    Place place = {0};
    add_group(builder, "geometry", OPTIONAL, 2, NO_MEANING, &place);
    for (size_t axis = 0; axis < 2; axis++) {
        place.path.steps[0] = point[axis];
        TRY(add_leaf(builder, &coordinate, axis ? "y" : "x", REQUIRED, place, err));
        Leaf *leaf = &builder->schema->leaves[builder->schema->leaf_count - 1];
        leaf->is_coordinate = true;
        leaf->other = point[1 - axis];
    }
    return ST_OK;
}

Status parquet_schema(Output *output, const size_t *point, ParquetSchema *out, Error *err) {
    *out = (ParquetSchema){0};
    Builder builder = {.arena = &output->arena, .schema = out};
    add_group(&builder, "schema", REQUIRED, output->column_count + (point != NULL), NO_MEANING,
              &(Place){0});
    for (size_t i = 0; i < output->column_count; i++) {
        const Column *column = &output->columns[i];
        Place place = {.path.steps = {i}};
        TRY_IN(add_column(&builder, column, column->name, OPTIONAL, place, err), err, "column %s",
               column->name);
    }
    if (point) TRY(add_point(&builder, point, err));
    return buffer_status(&out->elements, err);
}
