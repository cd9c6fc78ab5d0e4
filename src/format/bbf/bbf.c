/* The Beacon Binary Format: many source files, its entries, packed column by column into one. */
#include "format/bbf/column.h"

enum { ENTRIES_AT_ONCE = 2048 };

/* The dimension that BBF gives to the rows of a table. */
static const char table_dimension[] = "arrow1";

typedef struct {
    BbfPlace *places; /* in the order of the schema */
    size_t count;
    uint8_t *is_deleted;
} BbfFile;

typedef struct {
    Bundle *bundle;
    Access *access;
    BbfFile *file;
    Codecs codecs;
    Arena scratch;
    pthread_mutex_t lock; /* guards the bundle's forms */
} Opener;

static Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "the footer is damaged");
}

static Status find_footer(Source *source, Extent *out, Error *err) {
    uint64_t size = source_size(source);
    uint8_t magic[MAGIC_SIZE] = {0}, trailer[TRAILER_SIZE] = {0};
    if (size >= sizeof magic) TRY(source_read(source, (Extent){0, sizeof magic}, magic, err));
    if (memcmp(magic, BBF_MAGIC, MAGIC_SIZE) != 0)
        return error_set(err, ST_CORRUPT, "not a BBF file");
    if (size >= sizeof trailer)
        TRY(source_read(source, (Extent){size -= sizeof trailer, sizeof trailer}, trailer, err));
    *out = (Extent){size - load_le(trailer, 8), load_le(trailer, 8)};
    if (out->size <= size && !memcmp(trailer + 8, BBF_MAGIC, MAGIC_SIZE)) return ST_OK;
    return error_set(err, ST_CORRUPT, "the file is truncated, or its trailer damaged");
}

static Extent load_ref(const uint8_t *item) {
    return (Extent){load_le(item + RKYV_STRING, 8), load_le(item + RKYV_STRING + 8, 8)};
}

static Status take_schema(Opener *o, Archive *archive, const uint8_t *root, uint64_t *seal,
                          Error *err) {
    Arena *arena = o->bundle->arena;
    Items items = archive_map(archive, root + FOOTER_SCHEMA, SCHEMA_ITEM_SIZE);
    if (!(o->file->places = ARENA_NEW(arena, BbfPlace, items.count))) return error_nomem(err);
    for (size_t i = 0; i < items.count; i++) {
        const uint8_t *item = items.at + i * SCHEMA_ITEM_SIZE;
        BbfPlace *place = &o->file->places[o->file->count++];
        place->name = archive_name(archive, item, arena);
        place->code = item[RKYV_STRING];
        MapSlot *slot = place->name
                            ? map_put(&o->bundle->columns, NULL, place->name, strlen(place->name))
                            : NULL;
        if (!slot) return error_nomem(err);
        if (slot->value || place->code >= CODE_COUNT) return damaged(err);
        slot->value = place;
        *seal = bbf_seal_column(*seal, place->name, place->code);
    }
    return ST_OK;
}

static Status take_refs(Opener *o, Archive *archive, const uint8_t *map, bool are_statistics,
                        Error *err) {
    Items items = archive_map(archive, map, REF_ITEM_SIZE);
    for (const uint8_t *item = items.at; item < items.at + items.count * REF_ITEM_SIZE;
         item += REF_ITEM_SIZE) {
        const char *name = archive_name(archive, item, &o->scratch);
        if (!name) return error_nomem(err);
        BbfPlace *place = map_get(&o->bundle->columns, name, strlen(name));
        if (place) *(are_statistics ? &place->statistics : &place->directory) = load_ref(item);
    }
    return archive->failed ? damaged(err) : ST_OK;
}

static Status take_entries(Opener *o, Archive *archive, const uint8_t *root, Error *err) {
    Bundle *bundle = o->bundle;
    Items deleted = archive_vec(archive, root + FOOTER_DELETED, 1);
    Items entries = archive_vec(archive, root + FOOTER_ENTRIES, ENTRY_SIZE);
    if (deleted.count != entries.count) return damaged(err);
    o->file->is_deleted = arena_copy(bundle->arena, deleted.at, deleted.count);
    bundle->names = ARENA_NEW(bundle->arena, const char *, entries.count);
    if (!o->file->is_deleted || !bundle->names) return error_nomem(err);
    for (; bundle->count < entries.count; bundle->count++)
        if (!(bundle->names[bundle->count] =
                  archive_name(archive, entries.at + bundle->count * ENTRY_SIZE, bundle->arena)))
            return error_nomem(err);
    return ST_OK;
}

static Status take_index(Opener *o, Archive *footer, const uint8_t *map, Error *err) {
    Items items = archive_map(footer, map, REF_ITEM_SIZE);
    for (const uint8_t *item = items.at; item < items.at + items.count * REF_ITEM_SIZE;
         item += REF_ITEM_SIZE) {
        Text name = archive_string(footer, item),
             wanted = text_borrow(PRUNING_INDEX, strlen(PRUNING_INDEX));
        if (text_compare(&name, &wanted)) continue;
        Archive archive;
        const uint8_t *root;
        TRY_IN(bbf_unwrap(o->access, &o->bundle->file, load_ref(item), INDEX_SIZE, &o->codecs,
                          &o->scratch, &archive, &root, err),
               err, "pruning index");
        return root[0] ? ST_OK : take_refs(o, &archive, root + INDEX_COLUMNS, true, err);
    }
    return ST_OK;
}

/* Some entries, sketched on one thread. */
typedef struct {
    Arena arena, scratch;
    Reader reader;
    Cached **columns;
    _Atomic(Cached *) *groups; /* of each column, the last one used */
} Sketcher;

static Status add_variable(Sketcher *s, BbfPlace *place, const BbfArray *array, Dataset *dataset,
                           Error *err) {
    Variable *variable = &dataset->variables[dataset->variable_count++];
    *variable = (Variable){.name = place->name, .type = bbf_types[place->code].type};
    if (!array) return ST_OK;
    if (array->buffer.code != place->code && array->buffer.code != CODE_NULL)
        place->is_mixed = true;
    uint32_t *dimensions = arena_alloc(&s->scratch, array->rank, sizeof *dimensions);
    if (!dimensions) return error_nomem(err);
    for (size_t d = 0; d < array->rank; d++) {
        const Dimension *dimension = &array->dimensions[d];
        TRY(dataset_need_dimension(dataset, &s->scratch, dimension->name, dimension->length,
                                   &dimensions[d], err));
        dataset->dimensions[dimensions[d]].has_no_index = !strcmp(dimension->name, table_dimension);
    }
    variable->rank = array->rank;
    variable->dimensions = dimensions;
    return ST_OK;
}

static Status sketch_entry(Opener *o, Sketcher *s, size_t entry, Error *err) {
    arena_reset(&s->scratch);
    Dataset dataset = {.variables = ARENA_NEW(&s->scratch, Variable, o->file->count),
                       .groups = &(Group){.path = ""},
                       .group_count = 1,
                       .keeps_order = true};
    if (!dataset.variables) return error_nomem(err);
    for (size_t i = 0; i < o->file->count; i++) {
        BbfPlace *place = &o->file->places[i];
        if (!s->columns[i])
            TRY(bundle_column(o->bundle, o->access, place->name, &s->columns[i], err));
        Fetch fetch = {.bundle = o->bundle,
                       .column = cached_value(s->columns[i]),
                       .member = entry,
                       .reader = &s->reader,
                       .recent = &s->groups[i]};
        Cached *group;
        const BbfArray *array;
        TRY_IN(bbf_find_array(&fetch, &group, &array, err), err, "column %s", place->name);
        fetch_finish(&fetch, group);
        TRY(add_variable(s, place, array, &dataset, err));
    }
    pthread_mutex_lock(&o->lock);
    Status st = forms_sketch(&o->bundle->forms, &dataset, entry, &o->bundle->sketches[entry], err);
    pthread_mutex_unlock(&o->lock);
    return st ? st : access_check_cancelled(o->access, err);
}

static Status sketch_entries(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    Opener *o = context;
    Sketcher s = {.reader.access = o->access};
    s.columns = ARENA_NEW(&s.arena, Cached *, o->file->count);
    s.groups = ARENA_NEW(&s.arena, _Atomic(Cached *), o->file->count);
    Status st = s.columns && s.groups ? ST_OK : error_nomem(err);
    size_t first = item * ENTRIES_AT_ONCE, end = MIN(first + ENTRIES_AT_ONCE, o->bundle->count);
    for (size_t i = first; !st && i < end; i++)
        if (!o->file->is_deleted[i]) st = sketch_entry(o, &s, i, err);
    for (size_t i = 0; s.columns && s.groups && i < o->file->count; i++) {
        cached_release(s.groups[i]);
        cached_release(s.columns[i]);
    }
    reader_free(&s.reader);
    arena_free(&s.scratch);
    arena_free(&s.arena);
    return st;
}

/* Dimensions lie beside the values, so without an outline every group is read once. */
static Status sketch_all(Opener *o, Error *err) {
    Bundle *bundle = o->bundle;
    forms_free(&bundle->forms);
    if (!(bundle->sketches = ARENA_NEW(bundle->arena, Sketch, bundle->count)))
        return error_nomem(err);
    return pool_for(store_pool(o->access->store, bundle->file.path),
                    (bundle->count + ENTRIES_AT_ONCE - 1) / ENTRIES_AT_ONCE, sketch_entries, o,
                    err);
}

static Status open_source(Opener *o, Source *source, Error *err) {
    Bundle *bundle = o->bundle;
    Extent footer;
    Archive archive;
    const uint8_t *root;
    uint64_t seal = 0, written_seal = 0;
    TRY(find_footer(source, &footer, err));
    TRY_IN(bbf_unwrap(o->access, &bundle->file, footer, FOOTER_SIZE, &o->codecs, &o->scratch,
                      &archive, &root, err),
           err, "footer");
    TRY(take_schema(o, &archive, root, &seal, err));
    TRY(take_refs(o, &archive, root + FOOTER_COLUMNS, false, err));
    TRY(take_entries(o, &archive, root, err));
    TRY(take_index(o, &archive, root + FOOTER_INDEXES, err));
    if (archive.failed) return damaged(err);
    TRY(outline_read(source, MAGIC_SIZE, bundle->count, &bundle->forms, &bundle->sketches,
                     &written_seal, err));
    bundle->is_ours = bundle->sketches && seal == written_seal;
    if (!bundle->is_ours) return sketch_all(o, err);
    for (size_t i = 0; i < bundle->count; i++)
        if (o->file->is_deleted[i]) bundle->sketches[i].form = NULL;
    return ST_OK;
}

static Status open_file(Bundle *bundle, Access *access, Error *err) {
    Opener opener = {.lock = PTHREAD_MUTEX_INITIALIZER,
                     .bundle = bundle,
                     .access = access,
                     .file = ARENA_NEW(bundle->arena, BbfFile, 1)};
    if (!opener.file) return error_nomem(err);
    Source *source;
    TRY(source_open(access, &bundle->file, &source, err));
    Status st = open_source(&opener, source, err);
    source_close(source);
    codecs_free(&opener.codecs);
    arena_free(&opener.scratch);
    return st;
}

static void name_column(const Bundle *bundle, Label label, Buffer *out) {
    (void)bundle;
    label_text(label, out);
}

static Status open_container(Access *access, const Entry *entry, const OpenOptions *options,
                             Container **out, Error *err) {
    static const BundleFormat format = {.open = open_file,
                                        .name_column = name_column,
                                        .load_column = bbf_load_column,
                                        .range = bbf_range,
                                        .read = bbf_read,
                                        .read_attribute = bbf_read_attribute};
    return bundle_open(&format, access, entry, options, out, err);
}

const Format format_bbf = {.name = "bbf",
                           .selector.extensions = (const char *const[]){".bbf", NULL},
                           .open_container = open_container};
