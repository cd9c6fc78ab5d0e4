/* describe.c: from a dataset to its encoded schema. This runs for every file of a query. */
#include "array/meaning.h"
#include "array/shapes.h"

#define NONE UINT32_MAX

typedef struct {
    uint32_t bounds;  /* the variable that holds its bounds, or NONE */
    uint32_t bounded; /* the variable whose bounds it holds, or itself */
    bool is_auxiliary;
} Ties;

typedef struct {
    const Dataset *dataset;
    const Wanted *wanted;
    Ties *ties;    /* for each variable */
    bool *is_axis; /* for each dimension: it is more than the length of strings */
    /* From names to the items; filled on first use, which most files never reach. */
    Map variables, dimensions, groups;
    Buffer out, links, name;
    uint32_t link_count;
    Arena arena;
} Describer;

static void put_text(Buffer *out, const char *text, size_t length) {
    char *at = buffer_extend(out, length + 1);
    if (at) *(char *)mempcpy(at, text, length) = '\0';
}

static void put_string(Buffer *out, const char *text) {
    put_text(out, text, strlen(text));
}

/* `items` are structs whose first member is their name. */
static uint32_t find(Describer *d, Map *map, const void *items, size_t count, size_t size,
                     const char *name, size_t length) {
    for (size_t i = map->count ? count : 0; i < count; i++) {
        const char *const *item = (const void *)((const char *)items + i * size);
        MapSlot *slot = map_put(map, NULL, *item, strlen(*item));
        if (slot)
            slot->value = (void *)item;
        else
            d->out.failed = true;
    }
    const char *found = map_get(map, name, length);
    return found ? (uint32_t)((size_t)(found - (const char *)items) / size) : NONE;
}

#define FIND(d, kind, count, name, length)                                                         \
    find(d, &(d)->kind, (d)->dataset->kind, (d)->dataset->count, sizeof *(d)->dataset->kind, name, \
         length)

/* The length of the path that encloses the first `length` bytes of a name, with its slash. */
static size_t enclosing(const char *name, size_t length) {
    const char *slash = length ? memrchr(name, '/', length - 1) : NULL;
    return slash ? (size_t)(slash - name) + 1 : 0;
}

/* Finds what an attribute of a variable names: by its path, or in the nearest group (CF 2.7). */
static uint32_t resolve(Describer *d, const char *from, const Text *reference, bool is_dimension) {
    const char *name = text_data(reference), *end = name + strnlen(name, reference->size);
    size_t scope = enclosing(from, strlen(from));
    while (name < end && end[-1] == ' ') end--;
    if (name < end && *name == '/') name++, scope = 0;
    for (; end - name > 3 && !memcmp(name, "../", 3); name += 3) scope = enclosing(from, scope);
    for (;; scope = enclosing(from, scope)) {
        d->name.size = 0;
        buffer_append(&d->name, from, scope);
        buffer_append(&d->name, name, (size_t)(end - name));
        const char *path = buffer_text(&d->name);
        uint32_t found = is_dimension ? FIND(d, dimensions, dimension_count, path, strlen(path))
                                      : FIND(d, variables, variable_count, path, strlen(path));
        if (found != NONE || !scope) return found;
    }
}

static uint32_t group_of(Describer *d, const char *name) {
    if (d->dataset->group_count < 2) return 0;
    for (size_t scope = strlen(name);;) {
        scope = enclosing(name, scope);
        uint32_t found = FIND(d, groups, group_count, name, scope ? scope - 1 : 0);
        if (found != NONE || !scope) return found == NONE ? 0 : found;
    }
}

static void tie_bounds(Describer *d, uint32_t position, const Text *reference, bool is_preferred) {
    const Variable *variables = d->dataset->variables, *variable = &variables[position];
    uint32_t found = resolve(d, variable->name, reference, false);
    if (found == NONE || variables[found].rank != variable->rank + 1) return;
    if (is_preferred || d->ties[position].bounds == NONE) d->ties[position].bounds = found;
    d->ties[found].bounded = position;
    d->ties[found].is_auxiliary = true;
}

static void tie_ragged(Describer *d, uint32_t position, const Text *reference, bool is_indexed) {
    const Variable *variable = &d->dataset->variables[position];
    if (variable->rank != 1 || !type_is_numeric(variable->type)) return;
    uint32_t own = variable->dimensions[0], other = resolve(d, variable->name, reference, true);
    if (other == NONE || other == own) return;
    uint32_t link[] = {position, is_indexed ? other : own, is_indexed ? own : other};
    buffer_le(&d->links, is_indexed, 1);
    buffer_append(&d->links, link, sizeof link);
    d->link_count++;
    d->is_axis[other] = true;
}

static void follow_links(Describer *d, uint32_t position) {
    Attributes attributes = d->dataset->variables[position].attributes;
    for (size_t i = 0; i < attributes.count; i++) {
        const char *name = attributes.items[i].name;
        const Values *values = &attributes.items[i].values;
        if (values->type != TYPE_TEXT || values->count != 1) continue;
        if (!attribute_is_link(name, strlen(name))) continue;
        const Text *text = values->data;
        if (!strcmp(name, "sample_dimension"))
            tie_ragged(d, position, text, false);
        else if (!strcmp(name, "instance_dimension"))
            tie_ragged(d, position, text, true);
        else if (strcmp(name, "cf_role") != 0)
            tie_bounds(d, position, text, !strcmp(name, "bounds"));
        else if (memmem(text_data(text), text->size, "_connectivity", strlen("_connectivity")))
            d->ties[position].is_auxiliary = true;
    }
}

/* Without the axis that runs along its strings. */
static size_t rank_of(const Describer *d, const Variable *variable) {
    if (variable->rank > MAX_RANK) return 0;
    return variable->rank - (variable->type == TYPE_CHAR && variable->rank &&
                             !d->is_axis[variable->dimensions[variable->rank - 1]]);
}

static void survey(Describer *d) {
    const Dataset *dataset = d->dataset;
    for (uint32_t v = 0; v < dataset->variable_count; v++) d->ties[v] = (Ties){NONE, v, false};
    for (uint32_t v = 0; v < dataset->variable_count; v++) {
        const Variable *variable = &dataset->variables[v];
        for (size_t i = 0; i + (variable->type == TYPE_CHAR) < variable->rank; i++)
            d->is_axis[variable->dimensions[i]] = true;
        follow_links(d, v);
    }
}

static void put_dimensions(Describer *d, uint8_t *flags) {
    const Dataset *dataset = d->dataset;
    for (size_t v = 0; v < dataset->variable_count; v++) {
        const Variable *variable = &dataset->variables[v];
        if (rank_of(d, variable) != 1 || variable->unsupported) continue;
        const char *along = dataset->dimensions[variable->dimensions[0]].name;
        if (along[0] == variable->name[0] && !strcmp(along, variable->name))
            flags[variable->dimensions[0]] = DIMENSION_HAS_COORDINATE;
    }
    buffer_le(&d->out, dataset->dimension_count, 4);
    for (size_t i = 0; i < dataset->dimension_count; i++) {
        const Dimension *dimension = &dataset->dimensions[i];
        put_string(&d->out, dimension->name);
        buffer_le(&d->out, flags[i] | dimension->has_no_index * DIMENSION_HAS_NO_INDEX, 1);
    }
}

static void put_shape(Describer *d, uint32_t position) {
    const Variable *variable = &d->dataset->variables[position];
    size_t rank = rank_of(d, variable);
    uint32_t group = group_of(d, variable->name);
    uint8_t *at = buffer_extend(&d->out, 2 + sizeof group + rank * sizeof(uint32_t));
    if (!at) return;
    bool is_text = variable->type == TYPE_CHAR || type_is_text(variable->type);
    bool is_auxiliary = d->ties[position].is_auxiliary || variable->unsupported;
    *at++ = is_auxiliary ? ROLE_AUXILIARY : is_text ? ROLE_TEXT : ROLE_NUMERIC;
    *at++ = (uint8_t)rank;
    at = mempcpy(at, &group, sizeof group);
    for (size_t i = 0; i < rank; i++) at = mempcpy(at, &variable->dimensions[i], sizeof(uint32_t));
}

/* Joins the parts of a column's name, until the next use of d->name. */
static const char *join(Describer *d, const char *owner, const char *separator, const char *name) {
    d->name.size = 0;
    buffer_puts(&d->name, owner);
    buffer_puts(&d->name, separator);
    buffer_puts(&d->name, name);
    return buffer_text(&d->name);
}

static void put_field(Describer *d, const Field *field, const Text *units) {
    uint8_t flags = field->is_list * FIELD_IS_LIST | field->is_owned_by_group * FIELD_IN_GROUP;
    buffer_append(&d->out, (uint8_t[]){field->kind, field->type, flags}, 3);
    buffer_append(&d->out, (uint32_t[]){field->owner, field->bounded}, 2 * sizeof(uint32_t));
    put_string(&d->out, field->name);
    Text text = units ? *units : text_borrow("", 0);
    if (!text_make_utf8(&d->arena, &text)) d->out.failed = true;
    put_text(&d->out, text_data(&text), strnlen(text_data(&text), text.size));
    put_string(&d->out, field->unsupported ? field->unsupported : "");
}

static void put_attributes(Describer *d, const char *owner, uint32_t position, bool in_group,
                           Attributes attributes) {
    for (size_t i = 0; i < attributes.count; i++) {
        const Attribute *attribute = &attributes.items[i];
        Field field = {.name = join(d, owner, in_group && *owner ? "/." : ".", attribute->name),
                       .kind = FIELD_ATTRIBUTE,
                       .type = attribute->values.type,
                       .is_list = attribute->values.count > 1,
                       .owner = position,
                       .bounded = position,
                       .is_owned_by_group = in_group};
        if (wanted_has(d->wanted, field.name)) put_field(d, &field, NULL);
    }
}

static void put_cells(Describer *d, const char *name, FieldKind kind, uint32_t owner,
                      uint32_t bounded) {
    Meaning meaning = meaning_of(d->dataset, owner, bounded);
    Field field = {.name = name,
                   .kind = kind,
                   .type = meaning.decoded,
                   .unsupported = meaning.unsupported,
                   .owner = owner,
                   .bounded = bounded};
    if (kind == FIELD_VARIABLE || meaning.decoded != TYPE_TEXT) put_field(d, &field, meaning.units);
}

static void put_sides(Describer *d, uint32_t position) {
    const Variable *variable = &d->dataset->variables[position];
    uint32_t owner = d->ties[position].bounds;
    const Variable *bounds = &d->dataset->variables[owner];
    if (bounds->rank > MAX_RANK || bounds->type == TYPE_CHAR) return;
    if (d->dataset->dimensions[bounds->dimensions[variable->rank]].length != 2) return;
    for (FieldKind kind = FIELD_LOWER; kind <= FIELD_UPPER; kind++) {
        const char *name = join(d, variable->name, ".", kind == FIELD_LOWER ? "lower" : "upper");
        if (wanted_has(d->wanted, name)) put_cells(d, name, kind, owner, position);
    }
}

static void put_fields(Describer *d) {
    const Dataset *dataset = d->dataset;
    for (uint32_t v = 0; v < dataset->variable_count; v++) {
        const Variable *variable = &dataset->variables[v];
        if (!wanted_has(d->wanted, variable->name)) continue;
        put_cells(d, variable->name, FIELD_VARIABLE, v, d->ties[v].bounded);
        if (d->wanted && !d->wanted->has_dotted_name) continue;
        if (d->ties[v].bounds != NONE) put_sides(d, v);
        put_attributes(d, variable->name, v, false, variable->attributes);
    }
    if (d->wanted && !d->wanted->has_dotted_name) return;
    for (uint32_t g = 0; g < dataset->group_count; g++)
        put_attributes(d, dataset->groups[g].path, g, true, dataset->groups[g].attributes);
}

static Status describe(Describer *d, Error *err) {
    enum { USUAL_SIZE = 4000 };
    const Dataset *dataset = d->dataset;
    d->ties = ARENA_NEW(&d->arena, Ties, dataset->variable_count);
    d->is_axis = ARENA_NEW(&d->arena, bool, dataset->dimension_count);
    uint8_t *flags = ARENA_NEW(&d->arena, uint8_t, dataset->dimension_count);
    if (!d->ties || !d->is_axis || !flags || !buffer_extend(&d->out, USUAL_SIZE))
        return error_nomem(err);
    d->out.size = 0;
    survey(d);
    buffer_le(&d->out, SCHEMA_VERSION, 4);
    buffer_le(&d->out, dataset->keeps_order, 1);
    buffer_le(&d->out, dataset->group_count, 4);
    for (size_t g = 0; g < dataset->group_count; g++) put_string(&d->out, dataset->groups[g].path);
    put_dimensions(d, flags);
    buffer_le(&d->out, dataset->variable_count, 4);
    for (uint32_t v = 0; v < dataset->variable_count; v++) put_shape(d, v);
    buffer_le(&d->out, d->link_count, 4);
    if (d->link_count) buffer_append(&d->out, d->links.data, d->links.size);
    put_fields(d);
    return d->out.failed || d->links.failed || d->name.failed ? error_nomem(err) : ST_OK;
}

Status schema_of(SchemaSet *set, const Dataset *dataset, const Wanted *wanted, const Schema **out,
                 Error *err) {
    Describer d = {.dataset = dataset, .wanted = wanted};
    Status st = describe(&d, err);
    if (!st) st = schema_decode(set, (Bytes){d.out.data, d.out.size}, out, err);
    map_free(&d.variables);
    map_free(&d.dimensions);
    map_free(&d.groups);
    buffer_free(&d.out);
    buffer_free(&d.links);
    buffer_free(&d.name);
    arena_free(&d.arena);
    return st;
}
