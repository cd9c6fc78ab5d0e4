#include "convert/inputs.h"

#include "format/discover.h"

/* The parts of one source may share a name in a BBF file, which Atlas does not allow. */
static Status add_input(Inputs *inputs, Input input, Error *err) {
    if (input.name && map_get(&inputs->names, input.name, strlen(input.name)))
        input.name = arena_printf(&inputs->arena, "%s#%zu", input.name, input.position);
    MapSlot *slot =
        input.name ? map_put(&inputs->names, NULL, input.name, strlen(input.name)) : NULL;
    if (!slot ||
        !(inputs->items = arena_grow(&inputs->arena, inputs->items, inputs->count, sizeof input)))
        return error_nomem(err);
    slot->value = inputs;
    input.listed = inputs->count;
    inputs->items[inputs->count++] = input;
    return ST_OK;
}

static Status add_members(const Conversion *conversion, Input input, Inputs *inputs, Error *err) {
    Container **list = arena_grow(&inputs->arena, inputs->containers, inputs->container_count,
                                  sizeof(Container *));
    if (!list) return error_nomem(err);
    inputs->containers = list;
    OpenOptions options = {.settings = conversion->settings, .wanted = &(Wanted){.lengths = 0}};
    TRY_IN(input.format->open_container(conversion->access, input.entry, &options, &input.container,
                                        err),
           err, "%s", input.entry->path);
    list[inputs->container_count++] = input.container;
    input.size /= MAX(input.container->count, 1);
    for (; input.position < input.container->count; input.position++) {
        input.name = arena_printf(&inputs->arena, "%s/%s", input.entry->path,
                                  input.container->names[input.position]);
        TRY(add_input(inputs, input, err));
    }
    return ST_OK;
}

Status inputs_list(const Conversion *conversion, const Format *from, const char *pattern,
                   Inputs *out, Error *err) {
    enum { FOLDER_SIZE_GUESS = 4 << 20 };
    EntryList entries;
    TRY(from ? store_glob(conversion->access, pattern, &from->selector, &out->arena, &entries, err)
             : formats_glob(conversion->access, pattern, NULL, &out->arena, &entries, err));
    for (const Entry *entry = entries.items; entry < entries.items + entries.count; entry++) {
        Input input = {.name = name_copy(&out->arena, entry->path, strlen(entry->path)),
                       .format = from ? from : format_of_entry(conversion->access, entry),
                       .entry = entry,
                       .size =
                           entry->is_folder ? MAX(entry->size, FOLDER_SIZE_GUESS) : entry->size};
        if (!input.format)
            return error_set(
                err, ST_INVALID,
                "%s: not named like a file of an array format; narrow the glob to those that are",
                entry->path);
        TRY(input.format->open_container ? add_members(conversion, input, out, err)
                                         : add_input(out, input, err));
    }
    return out->count ? ST_OK : error_set(err, ST_NOT_FOUND, "no dataset matches '%s'", pattern);
}

void inputs_free(Inputs *inputs) {
    for (size_t i = 0; i < inputs->container_count; i++)
        inputs->containers[i]->release(inputs->containers[i]);
    map_free(&inputs->names);
    arena_free(&inputs->arena);
}

Status input_open(const Conversion *conversion, const Input *input, const Wanted *wanted,
                  Reader *reader, Dataset **out, Error *err) {
    OpenOptions options = {.settings = conversion->settings,
                           .wanted = wanted,
                           .use_library = format_uses_library(input->format, conversion->settings)};
    *out = NULL;
    TRY(access_check_cancelled(conversion->access, err));
    if (!input->container) {
        TRY(reader_attach(reader, conversion->access, input->entry, err));
        return format_open(input->format, reader, &options, out, err);
    }
    reader->access = conversion->access;
    reader->entry = input->entry;
    if (!(*out = dataset_create())) return error_nomem(err);
    return input->container->open(input->container, input->position, reader, &options, *out, err);
}
