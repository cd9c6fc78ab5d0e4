#include "format/atlas/footer_writer.h"

#include <libdeflate.h>

#include "base/clock.h"
#include "format/atlas/chunk_writer.h"
#include "format/atlas/msgpack.h"

/* The pool of types is always the same: those of attributes by their tags, then the timestamp. */
enum { POOLED_TIME = 2 * SCALAR_DTYPES };

/* Distinct values in the order of their first use, as the items of a MessagePack array. */
typedef struct {
    Map numbers;
    Buffer items;
    Arena arena;
} ValuePool;

typedef struct {
    ValuePool strings, schemas;
    Map schema_numbers; /* by form and array types */
    Buffer schema, value, name;
    Arena arena;
} Footer;

static size_t pool_number(ValuePool *pool, const Buffer *value) {
    MapSlot *slot =
        value->failed ? NULL : map_put(&pool->numbers, &pool->arena, value->data, value->size);
    if (slot && !slot->value) {
        slot->value = arena_copy(&pool->arena, &(size_t){pool->numbers.count - 1}, sizeof(size_t));
        buffer_append(&pool->items, value->data, value->size);
    }
    pool->items.failed |= !slot || !slot->value;
    return pool->items.failed ? 0 : *(size_t *)slot->value;
}

static void put_pool(Buffer *out, ValuePool *pool) {
    msgpack_put_array(out, pool->numbers.count);
    if (pool->items.size) buffer_append(out, pool->items.data, pool->items.size);
    out->failed |= pool->items.failed;
    map_free(&pool->numbers);
    buffer_free(&pool->items);
    arena_free(&pool->arena);
}

static void put_name(Footer *f, Buffer *out, const char *name) {
    f->value.size = 0;
    msgpack_put_string(&f->value, name);
    msgpack_put_number(out, pool_number(&f->strings, &f->value));
}

static void put_attributes(Footer *f, const Group *groups, size_t group_count) {
    size_t count = 0;
    for (size_t g = 0; g < group_count; g++) count += groups[g].attributes.count;
    msgpack_put_array(&f->schema, count);
    for (const Group *group = groups; group < groups + group_count; group++) {
        for (size_t i = 0; i < group->attributes.count; i++) {
            msgpack_put_array(&f->schema, 2);
            put_name(f, &f->schema,
                     atlas_group_key(group->path, group->attributes.items[i].name, &f->name));
            msgpack_put_number(&f->schema, atlas_attribute_tag(&group->attributes.items[i].values));
        }
    }
}

static void put_schema(Footer *f, const Dataset *dataset, const uint8_t *tags) {
    size_t with_attributes = 0;
    f->schema.size = 0;
    msgpack_put_array(&f->schema, 3);
    msgpack_put_array(&f->schema, dataset->variable_count);
    for (size_t v = 0; v < dataset->variable_count; v++) {
        msgpack_put_array(&f->schema, 2);
        put_name(f, &f->schema, atlas_escape(dataset->variables[v].name, &f->name));
        msgpack_put_number(&f->schema, tags[v] < SCALAR_DTYPES ? tags[v] : POOLED_TIME);
        with_attributes += dataset->variables[v].attributes.count > 0;
    }
    put_attributes(f, dataset->groups, dataset->group_count);
    msgpack_put_array(&f->schema, with_attributes);
    for (size_t v = 0; v < dataset->variable_count; v++) {
        if (!dataset->variables[v].attributes.count) continue;
        msgpack_put_array(&f->schema, 2);
        msgpack_put_number(&f->schema, v);
        put_attributes(f, &(Group){"", dataset->variables[v].attributes}, 1);
    }
}

static Status put_dataset(Footer *f, const WrittenMember *member, Buffer *out, Error *err) {
    const void *key[] = {member->sketch.form, member->extra};
    MapSlot *slot = map_put(&f->schema_numbers, &f->arena, key, sizeof key);
    if (slot && !slot->value) {
        Dataset dataset = {0};
        TRY(form_decode(member->sketch.form, member->sketch.lengths, &f->arena, &dataset, err));
        put_schema(f, &dataset, member->extra);
        slot->value =
            arena_copy(&f->arena, &(size_t){pool_number(&f->schemas, &f->schema)}, sizeof(size_t));
    }
    if (!slot || !slot->value) return error_nomem(err);
    msgpack_put_array(out, 2);
    msgpack_put_string(out, member->name);
    msgpack_put_number(out, *(size_t *)slot->value);
    return ST_OK;
}

static void put_types(Buffer *out) {
    msgpack_put_array(out, POOLED_TIME + 1);
    for (size_t tag = 0; tag < POOLED_TIME; tag++) {
        if (tag >= SCALAR_DTYPES) {
            msgpack_put_map(out, 1);
            msgpack_put_string(out, "list");
            msgpack_put_array(out, 1);
        }
        msgpack_put_string(out, atlas_dtypes[tag % SCALAR_DTYPES].name);
    }
    msgpack_put_string(out, atlas_dtypes[atlas_dtype_tag(TYPE_TIME_NS)].name);
}

static Status make_footer(const BundleWriter *writer, WriterColumn *const *columns, Buffer *out,
                          Error *err) {
    Footer f = {0};
    Buffer lists = {0};
    msgpack_put_array(&lists, writer->columns.count);
    for (size_t i = 0; i < writer->columns.count; i++) {
        msgpack_put_array(&lists, 3);
        put_name(&f, &lists, columns[i]->name);
        msgpack_put_number(&lists, ((const AtlasColumn *)columns[i])->segment.offset);
        msgpack_put_number(&lists, ((const AtlasColumn *)columns[i])->segment.size);
    }
    msgpack_put_array(&lists, writer->count);
    Status st = ST_OK;
    for (size_t i = 0; !st && i < writer->count; i++)
        st = put_dataset(&f, writer_member(writer, i), &lists, err);

    msgpack_put_array(out, FOOTER_ITEMS);
    msgpack_put_number(out, CONTAINER_VERSION);
    msgpack_put_string(out, "Lz4");
    msgpack_put_number(out, (uint64_t)clock_now() / 1000000);
    put_pool(out, &f.strings);
    put_types(out);
    put_pool(out, &f.schemas);
    buffer_append(out, lists.data, lists.size);
    out->failed |= lists.failed || f.name.failed;
    buffer_free(&lists);
    map_free(&f.schema_numbers);
    buffer_free(&f.schema);
    buffer_free(&f.value);
    buffer_free(&f.name);
    arena_free(&f.arena);
    return st;
}

Status atlas_write_footer(BundleWriter *writer, WriterColumn *const *columns, Error *err) {
    Buffer plain = {0}, packed = {0};
    Codecs codecs = {0};
    Status st = make_footer(writer, columns, &plain, err);
    if (!st) st = writer_compress(&codecs, &plain, &packed, err);
    if (!st) st = writer_put_outline(writer, libdeflate_crc32(0, packed.data, packed.size), err);
    buffer_le(&packed, packed.size, 8);
    buffer_le(&packed, CONTAINER_VERSION, 4);
    buffer_append(&packed, ATLAS_MAGIC, MAGIC_SIZE);
    if (!st) st = draft_append(&writer->output, &packed, NULL, err);
    codecs_free(&codecs);
    buffer_free(&plain);
    buffer_free(&packed);
    return st;
}
